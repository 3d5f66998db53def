import csv
import io
import json
import os
import subprocess
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import fslbench
from fslbench.data.episodes import EpisodeSet, Shape, distinct, sample, sample_without_reuse, stream
from fslbench.data.parts import Part
from samples import COMMAND, SMALL_FLAGS, pixel_run, small_run, write_plugin


def make_part(counts, rotations=False):
    rows = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    store = SimpleNamespace(identities=np.arange(sum(counts), dtype="<u8") * 4)
    return Part("test", store, {f"c{n:03}": group for n, group in enumerate(rows)}, rotations)


@st.composite
def settings_that_fit(draw):
    shape = Shape(draw(st.integers(2, 6)), draw(st.integers(1, 3)), draw(st.integers(1, 4)))
    sizes = st.integers(shape.shots + 2 * shape.queries, 25)
    counts = draw(st.lists(sizes, min_size=shape.ways, max_size=10))
    return make_part(counts, draw(st.booleans())), shape, stream(draw(st.integers()))


@given(settings_that_fit(), st.sampled_from(["plain", "imbalanced", "no reuse"]))
def test_every_image_has_its_label_and_appears_once(setting, kind):
    part, shape, random = setting
    if kind == "no reuse":
        episodes = sample_without_reuse(part, shape, 30, random)
        used = part.rows[np.c_[episodes.support, episodes.query]].ravel()
        assert len(set(used)) == len(used)
    else:
        episodes = sample(part, shape, 30, random, 2.0 if kind == "imbalanced" else None)
    positions = np.c_[episodes.support, episodes.query]
    labels = np.c_[episodes.labels, episodes.query_labels]
    assert positions.shape[1] == shape.ways * (shape.shots + shape.queries)
    assert (part.labels[positions] == np.take_along_axis(episodes.classes, labels, 1)).all()
    assert all(len(set(row)) == len(row) for row in [*positions, *episodes.classes])
    if kind != "imbalanced":
        assert all((np.bincount(row) == shape.queries).all() for row in episodes.query_labels)


def test_every_ordered_choice_has_exactly_one_draw():
    grid = np.stack(np.meshgrid(*[(np.arange(n) + 0.5) / n for n in (5, 4, 3)]), -1).reshape(-1, 3)
    assert sorted(map(tuple, distinct(grid, np.array(5)))) == list(permutations(range(5), 3))


def test_each_class_gets_each_label_equally_often():
    classes = sample(make_part([20] * 8), Shape(5, 1, 1), 4000, stream(0)).classes
    assert chisquare(np.bincount((classes * 5 + np.arange(5)).ravel())).pvalue > 0.001


def test_neighbouring_images_meet_no_more_often_than_others():
    episodes = sample(make_part([10, 10]), Shape(2, 1, 1), 9000, stream(0))
    query = episodes.query[episodes.query_labels == 0]
    pairs = np.bincount(episodes.support[:, 0] % 10 * 10 + query % 10, minlength=100)
    assert chisquare(pairs[~np.eye(10, dtype=bool).ravel()]).pvalue > 0.001


def test_more_episodes_leave_the_first_ones_unchanged():
    part, shape = make_part([20] * 8), Shape(5, 2, 3)
    few, many = (sample(part, shape, count, stream(0)) for count in (7, 50))
    ids = [EpisodeSet.whole(each).fingerprint(part) for each in (few, many[:7], many)]
    assert ids[0] == ids[1] != ids[2]


def test_the_episodes_stay_those_of_stored_records():
    part = make_part([20] * 8)
    episodes = sample(part, Shape(5, 1, 15), 600, stream("episodes", "test"))
    assert EpisodeSet.whole(episodes).fingerprint(part) == "51aa7a0b3663c9dc"


def test_imbalanced_shares_have_the_dirichlet_variance():
    episodes = sample(make_part([600] * 8), Shape(5, 1, 15), 3000, stream(0), imbalance=2.0)
    shares = (episodes.query_labels == 0).mean(1)
    assert shares.mean() == pytest.approx(0.2, abs=0.01)
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * 2 + 1), rel=0.1)


def test_answering_from_position_scores_chance(photos, capsys):
    logits = "torch.eye(5).repeat_interleave(3, 0).expand(len(query), -1, -1)"
    record = small_run("mine", photos, plugins=[write_plugin("p.py", logits)], episodes=600)
    assert record.accuracy == pytest.approx(20, abs=1.5)
    assert "chance" in capsys.readouterr().err


def test_process_state_and_training_seed_leave_the_episodes_alone(photos):
    header = "import random, numpy\ntorch.rand(99), numpy.random.rand(99), random.random()"
    write_plugin("drain.py", "nearest + 0 * torch.rand_like(nearest)", header=header)
    command = f"run --method mine --plugin drain.py --json --seed 7 {SMALL_FLAGS} --dataset"
    environment = os.environ | {"PYTHONHASHSEED": "123", "OMP_NUM_THREADS": "2"}
    output = subprocess.check_output([*COMMAND, *command.split(), photos], env=environment)
    assert json.loads(output)["episodes_id"] == pixel_run(photos).episodes_id


def test_exported_episodes_reproduce_the_scores(photos):
    from PIL import Image

    record = pixel_run(photos, protocol={"image_size": 16}, episodes=5)
    text = fslbench.export_episodes(dataset=photos, queries=3, episodes=5)
    assert text.startswith("episode,role,file,label\n")
    rows = list(csv.DictReader(io.StringIO(text)))

    def pixels(row):
        return np.asarray(Image.open(photos / row["file"])) / fslbench.Dataset.std

    for number, expected in enumerate(record.episode_accuracies):
        episode = [row for row in rows if row["episode"] == str(number)]
        support = {row["label"]: pixels(row) for row in episode if row["role"] == "support"}
        right = [
            min(support, key=lambda name: np.square(support[name] - pixels(row)).sum())
            == row["label"]
            for row in episode
            if row["role"] == "query"
        ]
        assert 100 * np.mean(right) == pytest.approx(expected)
