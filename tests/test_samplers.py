"""How each sampler draws its episodes."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fslbench
from benchmarks import coverage
from fslbench.data.episodes import Shape, sample, stream
from fslbench.data.image_lists import image_lists
from fslbench.data.parts import Part
from fslbench.plugin.registry import Registry
from fslbench.specs.request import make_request

REGISTRY = Registry()


def make_part(counts, groups=0, listed=0, names=None, rotations=False):
    total = sum(counts)
    store = SimpleNamespace(
        identities=np.random.default_rng(0).integers(2**62, size=total, dtype="<u8"),
        groups=np.broadcast_to(groups, total),
        listed=np.broadcast_to(listed, total).astype("u1"),
        files=[f"{number}.png" for number in range(total)],
    )
    rows = np.split(np.arange(total), np.cumsum(counts)[:-1])
    names = names or [f"c{number:03}" for number in range(len(counts))]
    return Part("test", store, dict(zip(names, rows, strict=True)), rotations)


def drawn(part, count, **settings):
    request = make_request(**settings)
    return REGISTRY.get("sampler", request.sampler)(request, part).draw(count, stream("test"))


META = {"protocol": {"sampler": "meta-dataset"}}
PROTOCOLS = [
    {"ways": 3, "shots": 2, "queries": 2},
    {"ways": 3, "shots": 1, "queries": 2, "protocol": {"imbalance": 1}},
    {"ways": "2-5", "shots": "1-3", "queries": 2},
    {"ways": "all", "shots": 2},
    {"ways": "all", "shots": "all"},
]


@given(
    st.lists(st.integers(24, 45), min_size=5, max_size=7),
    st.sampled_from(PROTOCOLS),
    st.sampled_from(["none", "within classes", "across classes"]),
)
def test_episodes_are_sound(counts, settings, groups):
    places = np.arange(sum(counts))
    groups = {"none": 0, "within classes": 1 + places // 3, "across classes": 1 + places % 12}[
        groups
    ]
    part = make_part(counts, groups)
    episodes = drawn(part, 6, **settings)
    units = places if part.groups is None else part.groups
    assert len(episodes) == 6
    for each in episodes:
        (classes,), (support,), (query,) = each.classes, each.support, each.query
        assert len({*support, *query}) == len(support) + len(query)
        assert not set(units[support]) & set(units[query])
        assert each.validation is None or not set(units[each.validation[0]]) & set(units[query])
        assert (classes[each.labels[0]] == part.labels[support]).all()
        assert (classes[each.query_labels[0]] == part.labels[query]).all()
        assert set(each.labels[0]) == set(range(len(classes)))
    fewer = drawn(part, 2, **settings)
    assert [e.query.tolist() for e in fewer] == [e.query.tolist() for e in list(episodes)[:2]]


def test_the_fixed_sampler_draws_the_released_episodes():
    part = make_part([30] * 8)
    episodes = drawn(part, 50)
    assert (episodes.first.query == sample(part, Shape(5, 1, 15), 50, stream("test")).query).all()


def test_ranges_are_uniform_and_like_shapes_are_batched():
    episodes = drawn(make_part([12] * 6), 1800, ways="2-4", shots="1-3", queries=2)
    assert len(episodes.alike) == 9
    assert stats.chisquare([len(numbers) for numbers, _ in episodes.alike]).pvalue > 0.01
    assert stats.chisquare(np.bincount(episodes.places("support")[1])).pvalue > 0.01


def by_the_rules(images, random):
    """Triantafillou et al., section 3.2, step by step."""
    chosen = random.choice(images, random.integers(5, min(50, len(images)) + 1), replace=False)
    q = min(10, min(chosen) // 2)
    beta = random.uniform()
    size = min(500, sum(int(beta * min(100, n - q) + 1) for n in chosen))
    weights = [n * np.exp(random.uniform(np.log(0.5), np.log(2))) for n in chosen]
    shares = np.array(weights) / sum(weights)
    return [
        min(int(r * (size - len(chosen))) + 1, n - q) for r, n in zip(shares, chosen, strict=True)
    ], q


@pytest.mark.parametrize("images", [[*range(8, 308, 5)], [12, 15, 30, 60, 200, 900, 21]])
def test_meta_dataset_episodes_follow_its_rules(images):
    random = np.random.default_rng(0)
    expected = [by_the_rules(images, random) for _ in range(500)]
    episodes = list(drawn(make_part(images), 500, **META))
    found = [(np.bincount(e.labels[0]), e.query.shape[1] / e.ways) for e in episodes]
    for measure in (len, sum, max, min, np.median):
        ours, theirs = ([measure(shots) for shots, _ in each] for each in (found, expected))
        assert stats.ks_2samp(ours, theirs).pvalue > 0.005
    for episode, (shots, queries) in zip(episodes, found, strict=True):
        assert queries == min(10, np.array(images)[episode.classes].min() // 2)
        assert shots.sum() <= 500


def test_meta_dataset_keeps_to_one_alphabet():
    names = [
        f"{alphabet}/{n}"
        for alphabet, size in {"a": 6, "b": 9, "c": 2}.items()
        for n in range(size)
    ]
    part = make_part([20] * 17, names=names, rotations=True)
    chosen = [{part.classes[at][:1] for at in e.classes[0]} for e in drawn(part, 30, **META)]
    assert {"".join(each) for each in chosen} == {"a", "b"}


def test_all_way_draws_support_from_train_and_scores_all_of_test():
    part = make_part([12] * 3, listed=np.resize([1] * 6 + [2] * 3 + [3] * 3, 36))
    side = part.store.listed
    for shots, few in ((1, 1), (5, 3)):
        ((_, episodes),) = drawn(part, 9, ways="all", shots=shots).alike
        assert set(side[episodes.support].ravel()) == {1}
        assert set(side[episodes.validation].ravel()) == {2}
        assert episodes.validation.shape == (9, 3 * few)
        assert (np.sort(episodes.query) == np.flatnonzero(side == 3)).all()
    assert set(side[drawn(part, 9, ways="all", on="val").first.query].ravel()) == {2}
    zero = drawn(part, 2, ways="all", shots=0).first
    assert (zero.support.shape, zero.validation) == ((2, 0), None)
    with pytest.raises(fslbench.UserError, match="'c000' has 6.*--shots 6"):
        drawn(part, 1, ways="all", shots=7)


def test_seeded_lists_are_50_20_30_and_small_data_is_cross_validated():
    lists = image_lists(make_part([100, 30]))
    assert [[len(each) for each in side] for side in lists] == [[50, 15], [20, 6], [30, 9]]
    part = make_part([5, 12, 100])
    episodes = drawn(part, 60, ways="all", shots="all").first
    assert (episodes.support.shape[1], episodes.query.shape[1]) == (4 + 10 + 80, 1 + 2 + 20)
    assert len(set(episodes.query.ravel())) == len(part)


def test_a_stated_split_that_cuts_a_group_is_refused():
    part = make_part([8, 8], groups=1 + np.arange(16) // 2, listed=np.resize([1] * 5 + [3] * 3, 16))
    with pytest.raises(fslbench.UserError, match="2 groups both in test and outside it"):
        drawn(part, 1, ways="all")


@pytest.mark.parametrize("setting", [(6, 8, "all"), (6, 100, 4)])
def test_all_way_intervals_cover_the_truth(setting):
    of_score, of_difference = coverage.all_way_coverage(*setting, trials=100)
    assert min(of_score, of_difference) >= 0.9


def test_validation_images_come_from_other_groups_than_the_support():
    groups = 1 + np.arange(72) // 6
    part = make_part([36, 36], groups, np.resize([1] * 24 + [3] * 12, 72))
    for each in drawn(part, 20, ways="all", shots=8, on="val"):
        assert not set(groups[each.support[0]]) & set(groups[each.query[0]])
    part = make_part([36, 36], groups, np.resize([1] * 20 + [2] * 4 + [3] * 12, 72))
    with pytest.raises(fslbench.UserError, match="both in val and outside it"):
        drawn(part, 1, ways="all")


def test_meta_dataset_leaves_whole_groups_for_the_queries():
    episodes = drawn(make_part([24] * 5, 1 + np.arange(120) // 4), 30, **META)
    assert {each.query.shape[1] for each in episodes} == {50}
