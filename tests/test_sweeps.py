import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import distributed
import pytest

import fslbench
from fslbench import UserError
from fslbench.engine.loop import Loop
from fslbench.suites.suite import SHIPPED
from samples import make_classes, small_run, stored_runs, write, write_folders, write_plugin


def write_suite(photos, methods, more=""):
    common = "recipe = 'smoke'\nqueries = 3\nepisodes = 20\nprotocol = { image_size = 16 }"
    return write("suite.toml", f"datasets = ['{photos}']\n{common}\nmethods = {methods}\n{more}")


def scores(outcomes):
    assert [outcome.error for outcome in outcomes if outcome.error] == []
    return [outcome.record.episode_accuracies for outcome in outcomes]


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_suites_are_valid(name, cli):
    reply = cli(f"sweep {name} --dry-run --recipe smoke")
    assert reply.status == 0
    assert len(reply.out.splitlines()) >= 2
    assert all(", smoke, " in line for line in reply.out.splitlines())
    assert name in cli("list suites").out


def test_a_sweep_runs_what_is_missing_and_its_table_shows_only_its_runs(
    photos, empty_cache, monkeypatch
):
    trained, train = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop: trained.append(loop.stage.name) or train(loop))
    earlier = small_run("centroid", photos)
    small_run("svm", photos, options={"c": 7})
    small_run("centroid", photos, backbone="conv4")
    methods = "['centroid', { name = 'svm', options = { c = [0.1, 1] } }]"
    suite = write_suite(photos, methods, "shots = [1, 2]")
    outcomes = fslbench.sweep(suite)
    assert outcomes[0].record == earlier
    assert (len(outcomes), len(trained)) == (6, 2)
    shown = {
        run
        for cell in json.loads(fslbench.table(suite=suite, format="json"))
        for run in cell["runs"]
    }
    assert shown == {outcome.record.id for outcome in outcomes}


def test_failures_are_listed_and_do_not_stop_the_rest(photos, cli):
    write_plugin("bad.py", "nearest * torch.nan")
    reply = cli("sweep", write_suite(photos, "['mine', 'centroid']", "plugins = ['bad.py']"))
    assert reply.status == 1
    assert "centroid" in reply.out
    assert "1 of 2 runs failed" in reply.err
    assert "NaN" in reply.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("methods = ['svm']\nshot = [1]", "key 'shot'. Did you mean 'shots'"),
        ("shots = [1]", "key 'methods' is missing"),
        ("methods = []", "methods"),
        ("methods = ['svm']\nshots = ['one']", "shots='one'"),
        ("methods = ['svm']\nshots = [-1]", "shots=-1"),
        ("methods = ['svm', 'svn']", "'methods'.*Did you mean 'svm'"),
        ("methods = [{ name = 'svm', option = {} }]", "Did you mean 'options'"),
        ("methods = ['svm', { name = 'svm', options = { cc = 1 } }]", "'options'.*'cc'"),
        ("methods = ['svm']\ndatasets = ['glyphs', 'cubb']", "'datasets'.*Did you mean 'cub'"),
        ("methods = ['svm']\ndatasets = { name = 'cub', split = 'x' }", "split of cub"),
        ("methods = ['svm']\nprotocol = { crops = true }", "Did you mean 'crop'"),
        ("methods = ['svm']\nprotocol = { test_on = 'cubb' }", "'protocol'.*Did you mean 'cub'"),
        ("methods = [svm]", "line 1"),
        (f"methods = ['svm']\nseeds = {[*range(999)]}\nways = {[*range(2, 999)]}", "limit"),
    ],
)
def test_a_bad_suite_names_its_key_before_anything_runs(content, message):
    with pytest.raises(UserError, match=f"suite.toml.*{message}"):
        fslbench.sweep(write("suite.toml", content), recipe="smoke")
    assert not stored_runs()


def test_local_processes_survive_a_crash_and_score_like_one(photos, tmp_path, monkeypatch):
    ended = tmp_path / "ended"
    at_exit = f"import atexit, os, pathlib\natexit.register(pathlib.Path('{ended}').touch)"
    write_plugin("fatal.py", "os._exit(1)", header=at_exit)
    expected = scores(fslbench.sweep(write_suite(photos, "['svm', 'protonet']"), results="serial"))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    suite = write_suite(photos, "['mine', 'svm', 'protonet']")
    crashed, *others = fslbench.sweep(suite, jobs=2, plugins=["fatal.py"])
    assert "died" in crashed.error
    assert scores(others) == expected
    assert ended.exists()  # The idle workers were not killed, and so could clean up.


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler, and two worker processes that share no cache and no working folder."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **local) as scheduler:
        options = "--nthreads 1 --no-nanny --no-dashboard"
        options += " --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        workers = []
        for name in ("first", "second"):
            (folder := tmp_path / name).mkdir()
            command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address]
            environment = os.environ | {"FSLBENCH_CACHE": str(folder)}
            workers.append(subprocess.Popen(command + options.split(), cwd=folder, env=environment))
        try:
            scheduler.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_that_loses_a_worker_scores_like_a_serial_sweep(photos, cluster, tmp_path):
    address, workers = cluster
    write("mine/scale.py", "SCALE = 2")
    # The first worker to reach this method leaves its process id, and waits to be killed.
    trap = tmp_path / "trap"
    header = f"""
import os, time
from scale import SCALE
def pause():
    try:
        os.rename({str(trap)!r}, {str(trap)!r} + f".{{os.getpid()}}")
        time.sleep(100)
    except FileNotFoundError:
        pass
"""
    plugins = [write_plugin("mine/plugin.py", "pause() or SCALE * nearest", header=header)]
    suite = write_suite(photos, "['svm', 'mine', 'logreg', 'd2gan']", "shots = [1, 2]")
    expected = scores(fslbench.sweep(suite, plugins=plugins, results="serial"))

    def kill_the_trapped_worker():
        deadline = time.monotonic() + 200
        while not (sprung := list(tmp_path.glob("trap.*"))) and time.monotonic() < deadline:
            time.sleep(0.05)
        next(worker for worker in workers if sprung[0].suffix == f".{worker.pid}").kill()

    trap.touch()
    killer = threading.Thread(target=kill_the_trapped_worker, daemon=True)
    killer.start()
    outcomes = fslbench.sweep(suite, scheduler=address, plugins=plugins)
    killer.join()
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert scores(outcomes) == expected
    assert len(stored_runs()) == 8
    assert list(tmp_path.glob("*/plugins/*/scale.py"))
    again = fslbench.sweep(suite, scheduler=address, plugins=plugins)
    assert [outcome.record for outcome in again] == [outcome.record for outcome in outcomes]
    tuned = write_suite(photos, "['svm']", "trials = 6")
    (remote,) = fslbench.sweep(tuned, scheduler=address)
    fslbench.clear_cache(["trials"])
    assert remote.record.tuning == fslbench.sweep(tuned, results="serial")[0].record.tuning
    assert not list(Path().glob("*/results"))


READER = """
import fslbench
from pathlib import Path
from helpers import sign

class Mine(fslbench.FeatureMethod):
    name = "mine"
    input_files = [Path(__file__).parent / "data/scale.txt"]

    def classify(self, task):
        scale = float(self.input_files[0].read_text())
        return sign() * scale * fslbench.cosines(task.query, task.class_means())

@fslbench.hookimpl
def fslbench_methods():
    return [Mine]
"""


def test_a_cluster_pretrains_once_and_is_sent_the_users_files(photos, cluster, tmp_path):
    other = write_folders(tmp_path / "other", make_classes("abcdef", images=8, seed=5))
    write("mine/lists/test.txt", "\n".join("abcde"))
    write("mine/split.json", json.dumps({"test": list("bcdef")}))
    write("mine/data/scale.txt", "2")
    write("mine/helpers/__init__.py", "from .first import sign\nfrom .second import unused")
    write("mine/helpers/first.py", "def sign(): return 1")
    write("mine/helpers/second.py", "unused = 0")
    write("mine/plugin.py", READER)
    suite = write_suite(photos, "['svm', 'mine']", "shots = [1, 2]\nplugins = 'mine/plugin.py'")
    target = f"test_on = '{other}', test_split = ['mine/split.json', 'mine/lists']"
    write(suite, suite.read_text().replace("image_size = 16", f"image_size = 16, {target}"))

    # The workers share this machine's disk, so the files must go once they are packed.
    def vanish(*arguments, **options):
        shutil.rmtree(tmp_path / "mine", ignore_errors=True)
        return submit(*arguments, **options)

    submit = distributed.Client.submit
    with mock.patch.object(distributed.Client, "submit", vanish):
        outcomes = fslbench.sweep(suite, scheduler=cluster[0])
    assert len(scores(outcomes)) == 8
    assert {outcome.record.protocol["test_split"] for outcome in outcomes} == {"split", "lists"}
    assert len({outcome.record.stages[0].seconds for outcome in outcomes}) == 1
