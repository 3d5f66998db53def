import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fslbench.results.statistics import difference, estimate, holm

ACCURACY = st.integers(0, 75).map(lambda right: 100 * right / 75)
PAIRS = st.lists(st.tuples(ACCURACY, ACCURACY), min_size=2, max_size=40).map(np.array)


def test_the_interval_by_hand():
    score = estimate(np.array([[60.0, 70.0, 80.0]]))
    assert (score.mean, score.ci95) == pytest.approx((70, 4.302653 * 10 / 3**0.5))


def test_one_episode_has_no_interval():
    score = estimate(np.array([[60.0]]))
    assert (score.mean, score.ci95, score.p_value) == (60, None, None)


def test_equal_scores_do_not_differ():
    gap = difference({0: [50, 60]}, {0: [50, 60]})
    assert (gap.mean, gap.ci95, gap.p_value) == (0, 0, 1)


@given(PAIRS.filter(lambda pairs: np.ptp(pairs[:, 0] - pairs[:, 1]) > 1e-6), st.integers(0, 1))
def test_one_seed_agrees_with_scipys_paired_test(pairs, other_seed):
    gap, expected = (
        difference({0: pairs[:, 0]}, {other_seed: pairs[:, 1]}),
        stats.ttest_rel(*pairs.T),
    )
    assert gap.p_value == pytest.approx(expected.pvalue)
    assert (gap.mean - gap.ci95, gap.mean + gap.ci95) == pytest.approx(
        expected.confidence_interval()
    )


def test_where_only_seeds_vary_it_agrees_with_scipys_tests_on_seeds():
    first, second = [60.0, 63.0, 61.0], [55.0, 61.0, 57.5]

    def flat(means, start):
        return {seed: [mean] * 9 for seed, mean in enumerate(means, start)}

    paired, apart = (difference(flat(first, 0), flat(second, start)) for start in (0, 7))
    assert paired.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert apart.p_value == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@given(st.lists(st.floats(0, 1)))
def test_holm_lies_between_no_correction_and_bonferronis(p_values):
    for plain, adjusted in zip(p_values, holm(p_values), strict=True):
        assert plain <= adjusted <= min(1, plain * len(p_values))


@pytest.mark.parametrize(("seeds", "luck"), [(1, 0), (3, 0), (3, 1), (3, 3), (5, 3)])
def test_intervals_cover_and_equal_methods_seldom_differ(seeds, luck):
    random, trials, episodes = np.random.default_rng(0), 1500, 100
    covered = alarms = unpaired_alarms = 0
    for _ in range(trials):
        difficulty = random.normal(60, 9, episodes)
        first, second = (
            difficulty
            + random.normal(0, 2, episodes)  # episodes that suit one method
            + random.normal(0, luck, (seeds, 1))
            + random.normal(0, 4, (seeds, episodes))
            for _ in range(2)
        )
        score = estimate(first)
        covered += abs(score.mean - 60) <= score.ci95
        alarms += difference(dict(enumerate(first)), dict(enumerate(second))).p_value < 0.05
        unpaired_alarms += (
            difference(dict(enumerate(first)), dict(enumerate(second, 9))).p_value < 0.05
        )
    assert 0.935 <= covered / trials <= 0.98
    assert 0.025 <= alarms / trials <= 0.065
    assert 0.02 <= unpaired_alarms / trials <= 0.065
