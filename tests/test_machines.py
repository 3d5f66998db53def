"""What differs on other machines, and what outlives a command."""

import csv
import io
import os
import re
import subprocess
import sys
import time
from base64 import b64decode
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import distributed
import psutil
import pytest
import torch

import fslbench
from fslbench import UserError
from fslbench.support.errors import counted
from fslbench.tensors import weights
from fslbench.tensors.devices import true_float32
from fslbench_meta_learning.mps import PoolingWithIndices
from samples import (
    COMMAND,
    EXAMPLE_PLUGIN,
    make_classes,
    pixel_run,
    write,
    write_folders,
    write_plugin,
)

WAIT = "(open('started', 'w'), __import__('time').sleep(99))"
SLOW_DECODING = """
import fslbench, numpy, time
from fslbench.data import decoding

class Slow(bytes):
    def __reduce__(self):
        return eval, ("%s",)

decoding.IMAGES_WORTH_PROCESSES = 1
fslbench.describe([(Slow(), 0)])
"""


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("work", ["sweep", "decoding"])
def test_workers_end_with_a_killed_parent(work, photos):
    write_plugin("slow.py", WAIT)
    suite = f"datasets = '{photos}'\nmethods = ['mine']\nqueries = 3\nplugins = 'slow.py'"
    commands = {
        "sweep": [*COMMAND, "sweep", write("a.toml", suite), "--jobs", "2"],
        "decoding": [sys.executable, "-c", SLOW_DECODING % WAIT],
    }
    with psutil.Popen(commands[work], stderr=subprocess.DEVNULL) as parent:
        started = until(Path("started").exists, 90)
        workers = parent.children(recursive=True)
        parent.kill()
    ended = until(lambda: not any(map(running, workers)), 30)
    for worker in filter(running, workers):
        worker.kill()
    assert started
    assert workers
    assert ended


def test_cudnn_flags_work_during_a_run_and_after_it():
    before = torch.backends.cudnn.allow_tf32
    with true_float32():
        assert not torch.backends.cudnn.allow_tf32
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert torch.backends.cudnn.conv.fp32_precision != "tf32"
    assert torch.backends.cudnn.allow_tf32 == before


def test_pooling_for_mps_asks_for_indices_and_changes_nothing(monkeypatch):
    images = torch.randn(2, 3, 8, 8)
    expected = torch.nn.MaxPool2d(2)(images)
    monkeypatch.setattr(torch, "max_pool2d", None)
    with PoolingWithIndices():
        assert torch.equal(torch.nn.MaxPool2d(2)(images), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loaded_weights_map_no_file(tmp_path):
    weights.save_weights(torch.nn.Linear(300, 300), tmp_path)
    state = weights.read_tensors(tmp_path / weights.WEIGHTS)
    assert state["weight"].shape == (300, 300)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_control_characters_reach_no_output(cli):
    write_folders("own", make_classes([f"\x1b[31mk\x07{n}" for n in range(5)], images=4))
    pixel_run("own", label="red\x1b[31m\x00\rrow")
    texts = [cli(f"table --format {kind}").out for kind in ("markdown", "csv", "latex")]
    assert len(list(csv.reader(io.StringIO(texts[1])))) == 2
    assert cli("report --output page.html").status == 0
    (chart, *_) = re.findall(r"svg\+xml;base64,([^\"]+)", Path("page.html").read_text())
    assert "[31m" in "".join(ElementTree.fromstring(b64decode(chart)).itertext())
    texts += [cli("data own").out, cli("run --method centroid --dataset own").err]
    assert all("31m" in text and text.replace("\n", "").isprintable() for text in texts)


def test_a_cache_that_cannot_be_written_is_explained(photos, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    monkeypatch.setenv("FSLBENCH_CACHE", "locked")
    monkeypatch.setattr(os, "mkdir", refuse)
    with pytest.raises(UserError, match="Read-only file system.*FSLBENCH_CACHE"):
        fslbench.describe(photos)


def test_one_thing_is_singular():
    assert [counted(1, "class"), counted(2, "class")] == ["1 class", "2 classes"]
    assert counted(1000, "query") == "1,000 queries"
    text = str(fslbench.describe(write_folders("own", make_classes("abcdef", images=1))))
    assert "1 classes" not in text
    assert "1 images" not in text


@pytest.mark.parametrize("command", ["compare", "sweep", "predict", "check"])
def test_a_missing_argument_is_asked_for(command, cli):
    reply = cli(command)
    assert reply.status == 2
    assert "Missing" in reply.err


def test_a_dask_worker_takes_the_threads_it_is_given(photos):
    suite = f"datasets = '{photos}'\nmethods = ['nearest-pixel']\nqueries = 3\nepisodes = 2"
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ, OMP_NUM_THREADS="2"),  # The nanny writes to it too.
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
    ):
        (outcome,) = fslbench.sweep(
            write("a.toml", suite), plugins=[EXAMPLE_PLUGIN], scheduler=cluster.scheduler_address
        )
    assert outcome.record.hardware["threads"] == 2
