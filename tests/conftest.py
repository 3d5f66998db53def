import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from samples import make_classes, write_folders

# One thread each lets several test processes share the cores, and makes scores repeat exactly.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["COLUMNS"] = "250"  # so that no caption wraps
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["FSLBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FSLBENCH_OFFLINE"] = "1"
    for name in ("FSLBENCH_MIRROR", "FSLBENCH_DEBUG"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    import torch

    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def trainings(monkeypatch, empty_cache):
    """The names of the stages that were trained."""
    from fslbench.engine.loop import Loop

    names, original = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop: names.append(loop.stage.name) or original(loop))
    return names


@pytest.fixture(scope="session")
def classes():
    return make_classes([f"class{number:02}" for number in range(20)], images=8)


@pytest.fixture(scope="session")
def photos(tmp_path_factory, classes):
    """20 classes of 8 images, which no test may change."""
    return write_folders(tmp_path_factory.mktemp("own") / "photos", classes)


@dataclass
class Reply:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process: `cli("run --ways 3 --dataset", path)`."""
    from fslbench.cli import main

    monkeypatch.setattr(main.signal, "signal", lambda *arguments: None)

    def call(command, *more):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["fslbench", *command.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main.main()
        return Reply(ending.value.code, *capsys.readouterr())

    return call
