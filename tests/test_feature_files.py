import os
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

import fslbench
from fslbench import UserError
from samples import small_run, write

RANDOM, LABELS = np.random.default_rng(0), np.arange(20).repeat(6)
FEATURES = (RANDOM.normal(size=(20, 8))[LABELS] + RANDOM.normal(size=(120, 8))).astype("f4")


def by_class(rows=slice(None)):
    """As Distribution Calibration and PT-MAP save them."""
    classes = defaultdict(list)
    for label, vector in zip(LABELS[rows].tolist(), FEATURES[rows], strict=True):
        classes[label].append(vector)
    return classes


def npy_pair(features, labels, values=LABELS):
    np.save(f"own/{features}", FEATURES)
    np.save(f"own/{labels}", values)


FORMS = {
    "npy": lambda: npy_pair("features.npy", "labels.npy"),
    "X and y": lambda: npy_pair("X.npy", "y.npy", LABELS[:, None].astype(float)),
    "one-hot": lambda: npy_pair("mine.npy", "mine_labels.npy", np.eye(20)[LABELS]),
    "pt": lambda: torch.save(
        {"features": torch.tensor(FEATURES), "labels": torch.tensor(LABELS)}, "own/a.pt"
    ),
    "pt pair": lambda: torch.save((torch.tensor(FEATURES), LABELS.tolist()), "own/a.pt"),
    "plk": lambda: write("own/a.plk", pickle.dumps(by_class())),
    "old plk": lambda: write("own/a.plk", pickle.dumps(by_class(), 2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_scores_like_an_npz(form):
    np.savez("plain.npz", features=FEATURES, labels=LABELS)
    Path("own").mkdir()
    FORMS[form]()
    expected = small_run("centroid", "plain.npz").episode_accuracies
    assert small_run("centroid", "own").episode_accuracies == expected


def test_a_file_for_each_split():
    write("own/base_features.plk", pickle.dumps(by_class(slice(90))))
    write("own/novel_features.plk", pickle.dumps(by_class(slice(90, None))))
    assert fslbench.describe("own").classes["test"] == ["15", "16", "17", "18", "19"]


def test_changed_labels_are_read_again():
    Path("own").mkdir()
    npy_pair("features.npy", "labels.npy")
    fslbench.describe("own/features.npy")
    np.save("own/labels.npy", LABELS // 2)
    assert set(fslbench.describe("own/features.npy").smallest.values()) == {12}


def test_features_without_labels_are_told_the_forms():
    np.save("novel.npy", FEATURES)
    with pytest.raises(UserError, match="novel.npy has no labels.*npz"):
        fslbench.describe("novel.npy")


@pytest.mark.parametrize("name", ["a.plk", "a.pt", "a.npy", "a.npz"])
def test_no_form_runs_code(name, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    objects = np.array([Payload()])
    {
        "a.plk": lambda: write(name, pickle.dumps({0: Payload()})),
        "a.pt": lambda: torch.save({0: Payload()}, name),
        "a.npy": lambda: np.save(name, objects),
        "a.npz": lambda: np.savez(name, features=FEATURES, labels=objects),
    }[name]()
    with pytest.raises(UserError, match=name):
        fslbench.describe(name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", ["plk", "pt", "npy", "npz", "safetensors"])
@pytest.mark.parametrize("content", [b"", b"PK\3\4 and no more", b"<html>"])
def test_a_damaged_file_is_named(suffix, content):
    with pytest.raises(UserError, match=f"a.{suffix}"):
        fslbench.describe(write(f"a.{suffix}", content))


def test_splits_are_no_classes_and_a_models_size_is_no_split():
    write("splits.pkl", pickle.dumps({"train": FEATURES[:90], "test": FEATURES[90:]}))
    with pytest.raises(UserError, match="the keys train, test"):
        fslbench.describe("splits.pkl")
    write("own/vit_base_train.plk", pickle.dumps(by_class(slice(90))))
    write("own/vit_base_test.plk", pickle.dumps(by_class(slice(90, None))))
    assert len(fslbench.describe("own").classes["train"]) == 15


def test_a_perfect_score_on_few_images_is_not_certain():
    np.savez(
        "easy.npz", features=FEATURES + 100 * np.eye(20)[LABELS] @ FEATURES[::6], labels=LABELS
    )
    record = small_run("centroid", "easy.npz")
    assert (record.accuracy, record.ci95) == (100, 0)
    assert record.ci95_data == pytest.approx(2 * 100 / 30, rel=0.1)
    assert f"{record.ci95_data:.2f}" in fslbench.table()
