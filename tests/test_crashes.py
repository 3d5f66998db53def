"""Stopped runs, rival processes, full disks and damaged caches never give a wrong number."""

import contextlib
import errno
import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fslbench
from fslbench.engine import loop
from fslbench.support import cache
from fslbench.tensors.weights import weights_digest
from samples import COMMAND, SMALL_FLAGS, small_run, stored_runs, write

# Sends a signal to its own process at the n-th call of a function, and checkpoints every block.
SABOTEUR = """
import os, sys
from fslbench.cli.main import main
from fslbench.engine import loop
import fslbench_d2gan.d2gan, fslbench.methods.feeds, fslbench.results.store, pathlib

loop.SECONDS_BETWEEN_CHECKPOINTS = 0
owner, name, calls, number = sys.argv[1:5]
del sys.argv[1:5]
owner, calls = eval(owner), int(calls)
original = getattr(owner, name)

def sabotaged(*arguments):
    global calls
    if (calls := calls - 1) == 0:
        os.kill(os.getpid(), int(number))
    return original(*arguments)

setattr(owner, name, sabotaged)
main()
"""
OPTIONS = {"pretrain_steps": 40, "steps": 40}
RUN = f"run --method d2gan --set pretrain_steps=40 --set steps=40 {SMALL_FLAGS} --dataset".split()
STOPS = [
    ("fslbench.methods.feeds.TrainingData", "augmented", 15, signal.SIGKILL, None),
    ("pathlib.Path", "replace", 2, signal.SIGKILL, "pretraining at step 10"),
    ("fslbench_d2gan.d2gan.D2Gan", "generator_loss", 15, signal.SIGTERM, "pretraining at step 20"),
    ("fslbench.results.store.ResultStore", "save", 1, signal.SIGKILL, "gan at step 10"),
]


def fingerprint(record):
    return record.episode_accuracies, weights_digest(fslbench.load_model(record).method)


def test_a_run_stopped_at_many_points_ends_like_one_never_stopped(photos, tmp_path, monkeypatch):
    expected = fingerprint(small_run("d2gan", photos, options=OPTIONS, results="straight"))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    for *stop, resumed in STOPS:
        command = [COMMAND[0], "-c", SABOTEUR, *map(str, stop), *RUN, photos]
        stopped = subprocess.run(command, capture_output=True, text=True)
        assert stopped.returncode in (-signal.SIGKILL, 130)
        assert re.findall(r"Resuming (.*) of 40", stopped.stderr) == ([resumed] if resumed else [])
        assert "Traceback" not in stopped.stderr
        assert not stored_runs()
    assert fingerprint(small_run("d2gan", photos, options=OPTIONS)) == expected


def test_a_damaged_checkpoint_is_not_resumed(photos, tmp_path, monkeypatch, capsys):
    expected = fingerprint(small_run("protonet", photos, options={"steps": 20}, results="straight"))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    interrupted(monkeypatch, "protonet", photos, options={"steps": 20})
    flip_a_bit(*tmp_path.glob("cache/stages/*.checkpoint"))
    assert fingerprint(small_run("protonet", photos, options={"steps": 20})) == expected
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "options"),
    {
        "protonet": {"steps": 12},
        "centroid": {"pretrain_steps": 12, "pretrain_optimizer": "muon"},
    }.items(),
)
def test_muon_resumes_exactly(method, options, photos, tmp_path, monkeypatch, capsys):
    settings = {"options": options, "protocol": {"image_size": 16}}
    expected = fingerprint(small_run(method, photos, results="straight", **settings))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    interrupted(monkeypatch, method, photos, **settings)
    assert fingerprint(small_run(method, photos, **settings)) == expected
    assert "at step 10 of 12" in capsys.readouterr().err


def interrupted(monkeypatch, *arguments, **changes):
    """A run that stops at its first validation, with a checkpoint from just before."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop.Loop, "_select", lambda self: signal.default_int_handler(0, None))
        small_run(*arguments, **changes)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 64
    path.write_bytes(content)


@pytest.mark.parametrize("kind", ["images", "stages", "features", "models"])
def test_a_damaged_cache_entry_is_rebuilt(kind, photos, empty_cache, capsys):
    expected = fingerprint(small_run("svm", photos))
    for folder in (empty_cache / kind).iterdir():
        flip_a_bit(max(folder.iterdir(), key=lambda file: file.stat().st_size))
    assert fingerprint(small_run("svm", photos, again=True)) == expected
    assert "damaged" in capsys.readouterr().err


def test_rival_processes_do_the_work_once(photos, empty_cache):
    rivals = [
        subprocess.Popen([*COMMAND, *RUN, photos, "--json"], stdout=-1, stderr=-1, text=True)
        for _ in range(2)
    ]
    (first, first_log), (second, second_log) = (rival.communicate() for rival in rivals)
    assert json.loads(first) == json.loads(second)
    assert (first_log + second_log).count("already in the store") == 1


@pytest.mark.parametrize("winner", ["first", "second"])
def test_two_builders_are_safe_without_a_lock(winner, empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "locked", lambda kind, key: contextlib.nullcontext())
    begun = {name: threading.Event() for name in ("first", "second")}
    won = threading.Event()

    def work(name):
        def build(folder):
            with (folder / "inputs.bin").open("wb") as file:
                begun[name].set()
                assert all(event.wait(60) for event in begun.values())
                assert name == winner or won.wait(60)
                file.write(name.encode())
            (folder / "about.json").write_text(name)

        assert name == "first" or begun["first"].wait(60)
        folder = cache.cached_folder("images", "0" * 16, build)
        won.set()
        return [(folder / file).read_text() for file in ("inputs.bin", "about.json")]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, begun)) == [[winner, winner]] * 2
    assert [path.name for path in (empty_cache / "images").iterdir()] == ["0" * 16]


AUXILIARY = """
import torch
import fslbench

class Auxiliary(fslbench.EpisodicMethod):
    name = "auxiliary"

    def classify(self, task):
        return -fslbench.squared_distances(task.query, task.class_means())

    def stages(self):
        head = torch.nn.Linear(self.backbone.width, self.context.train_classes)

        def loss(batch):
            logits = head(self.backbone(batch.inputs))
            self.calls = getattr(self, "calls", 0) + 1
            return self.calls * torch.nn.functional.cross_entropy(logits, batch.labels)

        update = fslbench.Update(torch.nn.ModuleList([self, head]), loss, self.optimizer)
        return [fslbench.Stage("classes", 20, fslbench.Batches(8), [update])]

@fslbench.hookimpl
def fslbench_methods():
    return [Auxiliary]
"""


def test_a_module_that_only_a_stage_knows_resumes_too(photos, tmp_path, monkeypatch, capsys):
    plugins = [write("p.py", AUXILIARY)]
    expected = small_run("auxiliary", photos, plugins=plugins, results="straight")
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    interrupted(monkeypatch, "auxiliary", photos, plugins=plugins)
    assert small_run("auxiliary", photos, plugins=plugins).weights_id == expected.weights_id
    assert "Resuming classes at step 10" in capsys.readouterr().err


def test_a_full_disk_is_explained_and_leaves_nothing_half_written(
    photos, empty_cache, cli, monkeypatch
):
    def full(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        reply = cli(f"run {SMALL_FLAGS} --dataset", photos)
    assert reply.status == 2
    assert "disk is full" in reply.err
    assert not list((empty_cache / "stages").iterdir())
    assert cli(f"run {SMALL_FLAGS} --dataset", photos).status == 0


def test_clearing_the_cache_spares_results_and_own_files(photos, empty_cache, cli):
    own = write(empty_cache / "images/holiday/1.jpg", "mine")
    record = small_run("svm", photos, results=empty_cache / "results")
    assert "trained weights" in cli("cache").out
    cli("cache --clear features")
    assert [fslbench.cache_usage()[kind][0] for kind in ("features", "stages")] == [0, 1]
    cli("cache --clear")
    assert set(fslbench.cache_usage().values()) == {(0, 0)}
    assert own.exists()
    assert len(list(photos.rglob("*.png"))) == 160
    assert fslbench.load_results(empty_cache / "results").id.tolist() == [record.id]
