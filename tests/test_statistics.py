import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import coverage
from fslbench.results.influence import Influence, Role
from fslbench.results.statistics import difference, estimate, holm, tukey, with_images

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


@given(st.lists(ACCURACY, min_size=2, max_size=40), st.integers(2, 5))
def test_equal_scores_tie_however_many_seeds_repeat_them(scores, seeds):
    gap = difference(dict.fromkeys(range(seeds), scores), {9: scores})
    assert (f"{gap.mean:+.2f}", gap.p_value) == ("+0.00", 1)


@pytest.mark.parametrize("rows", [2, 5, 14])
def test_tukeys_p_value_is_scipys(rows):
    expected = stats.studentized_range.sf(2.5 * 2**0.5, rows, np.inf)
    assert tukey(2 * stats.norm.sf(2.5), rows) == pytest.approx(expected, rel=1e-4)
    assert (tukey(0, rows), tukey(1, rows)) == pytest.approx((0, 1), abs=1e-9)


@pytest.mark.parametrize("rows", [8, 14])
def test_equal_rows_all_keep_their_bold_in_95_percent_of_columns(rows):
    assert 0.025 <= coverage.lost_bold(rows, 1, 500) <= 0.075


@pytest.mark.parametrize("dataset", [(6, 8, 1, 7), (6, 10, 5, 5), (10, 30, 1, 15), (6, 600, 1, 15)])
def test_the_interval_over_images_covers_scores_and_differences(dataset):
    usual, of_score, _, of_difference = coverage.coverage(*dataset, trials=200)
    assert usual < 0.85
    assert 0.9 <= of_score <= 0.98
    assert 0.9 <= of_difference <= 0.98


@given(st.integers(1, 9), st.integers(0, 99))
def test_images_that_no_two_episodes_share_add_nothing(episodes, seed):
    right = np.random.default_rng(seed).random((episodes, 4)) < 0.6
    images, classes = np.arange(6 * episodes).reshape(-1, 6), np.resize([0, 1], (episodes, 6))
    columns = images // 6, images, classes
    roles = (Role(*(each[:, at].ravel() for each in columns)) for at in (slice(4), slice(4, 6)))
    influence = Influence.of(right.ravel(), *roles, np.array([99, 99]))
    score = estimate(100 * right.mean(1)[None])
    assert with_images(score, influence.array()).ci95 == pytest.approx(score.ci95)
