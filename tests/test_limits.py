"""What can't fit is refused before any work, with what would."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fslbench import UserError
from fslbench.runs import limits
from samples import (
    COMMAND,
    make_classes,
    make_method,
    make_task,
    pixel_run,
    small_run,
    write,
    write_folders,
)


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    path, labels = tmp_path_factory.mktemp("many") / "a.npz", np.arange(1200).repeat(8)
    parts = np.where(labels < 1000, "test", np.where(labels < 1100, "train", "val"))
    features = np.random.default_rng(0).normal(size=(len(labels), 16))
    np.savez(path, features=features, labels=labels, split=parts)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_too_many_episodes_under_a_memory_cap(many_classes):
    flags = "--method centroid --queries 7 --ways 1000 --episodes 100000 --device cpu"
    capped = ["sh", "-c", 'ulimit -v 8000000 && exec "$@"', "sh", *COMMAND]
    command = [*capped, "run", "--dataset", many_classes, *flags.split()]
    reply = subprocess.run(command, capture_output=True, text=True)
    assert reply.returncode == 2
    assert 1000 < int(re.search(r"Use --episodes (\d+)", reply.stderr)[1]) < 100000


def test_too_many_ways_for_a_method(monkeypatch, trainings):
    images = np.random.default_rng(0).integers(256, size=(320, 4, 8, 8), dtype=np.uint8)
    pairs = [(image, label) for label, each in enumerate(images) for image in each]
    split = {"train": range(10), "val": range(10, 20), "test": range(20, 320)}
    split = write("a.json", json.dumps({part: list(map(str, split[part])) for part in split}))
    monkeypatch.setattr(limits, "available_memory", lambda: 3 * 10**7)
    with pytest.raises(UserError, match=r"One 300-way episode.*Use --ways \d+") as caught:
        small_run("relationnet", pairs, ways=300, split=split)
    assert not trainings
    assert 5 < int(re.search(r"--ways (\d+)", str(caught.value))[1]) < 300


def test_images_too_large_to_train_on(photos, monkeypatch, trainings):
    monkeypatch.setattr(limits, "available_memory", lambda: 10**8)
    with pytest.raises(UserError, match=r"at 512 px.*image_size=\d+"):
        small_run("protonet", photos, protocol={"image_size": 512})
    assert not trainings


def test_a_store_too_large_for_the_disk(monkeypatch, empty_cache):
    photos = write_folders("own", make_classes("abcde", images=4, side=32))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=20_000))
    with pytest.raises(UserError, match="20 images would take.*image_size=17"):
        pixel_run(photos, protocol={"image_size": 32})
    assert pixel_run(photos, protocol={"image_size": 17}).accuracy > 50


def test_calibration_holds_few_covariances_at_once():
    method = make_method("dc", (128,))
    method.observe_base(torch.rand(2000, 128), torch.arange(20).repeat(100))
    with limits.Meter() as meter:
        method.synthesise(make_task((128,), episodes=1, shots=200), 200)
    assert max(meter.peaks.values()) < 1000 * 128 * 128 * 4 / 2
