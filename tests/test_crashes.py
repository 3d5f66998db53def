"""Stopped runs, rival processes, full disks and damaged caches never give a wrong number."""

import errno
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import fslbench
from fslbench.training import loop
from fslbench.weights import weights_digest
from samples import COMMAND, SMALL_FLAGS, small_run, stored_runs, write

# Sends a signal to its own process at the n-th call of a function, and checkpoints every block.
SABOTEUR = """
import os, sys
from fslbench.cli.main import main
from fslbench.training import loop
import fslbench_d2gan.method, fslbench.training.feeds, fslbench.results.store, pathlib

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
    ("fslbench.training.feeds.TrainingData", "augmented", 15, signal.SIGKILL, ""),
    ("pathlib.Path", "replace", 2, signal.SIGKILL, "pretraining at step 10"),
    ("fslbench_d2gan.method.D2Gan", "generator_loss", 15, signal.SIGTERM, "pretraining at step 20"),
    ("fslbench_d2gan.method.D2Gan", "generator_loss", 15, signal.SIGINT, "gan at step 10"),
    ("fslbench.results.store.ResultStore", "save", 1, signal.SIGKILL, "gan at step 20"),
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
        assert resumed in stopped.stderr
        assert "Traceback" not in stopped.stderr
        assert not stored_runs()
    assert fingerprint(small_run("d2gan", photos, options=OPTIONS)) == expected


def test_a_damaged_checkpoint_is_not_resumed(photos, tmp_path, monkeypatch, capsys):
    expected = fingerprint(small_run("protonet", photos, options={"steps": 20}, results="straight"))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop.Loop, "_select", lambda self: signal.default_int_handler(0, None))
        small_run("protonet", photos, options={"steps": 20})
    flip_a_bit(*tmp_path.glob("cache/stages/*.checkpoint"))
    assert fingerprint(small_run("protonet", photos, options={"steps": 20})) == expected
    assert "damaged" in capsys.readouterr().err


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
