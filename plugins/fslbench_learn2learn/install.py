"""Installs learn2learn into this environment: `python -m fslbench_learn2learn.install`.

Its release ships C files made by an old Cython, which do not compile on Python 3.11 or later.
This makes them again from their sources. It needs a C compiler, and leaves torch alone.
"""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

RELEASE = "learn2learn==0.2.0"
# What it needs to build and to be imported. Its other requirements serve parts that go unused.
NEEDS = ("cython", "setuptools", "wheel", "gym", "tqdm")


def install() -> None:
    def python(*arguments: object) -> None:
        if subprocess.run([sys.executable, "-m", *map(str, arguments)]).returncode:
            sys.exit("Installing learn2learn failed: see above. It needs a C compiler.")

    python("pip", "install", "--quiet", *NEEDS)
    alone = ("--quiet", "--no-deps", "--no-build-isolation")
    with tempfile.TemporaryDirectory() as scratch:
        python("pip", "download", *alone, "--dest", scratch, RELEASE)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        source = next(Path(scratch).glob("*/setup.py")).parent
        python("cython", "-3", *source.glob("learn2learn/data/*.pyx"))
        python("pip", "install", *alone, source)


if __name__ == "__main__":
    if not find_spec("learn2learn"):
        install()
    print("learn2learn is installed.")
