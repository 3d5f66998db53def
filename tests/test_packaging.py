import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from email import message_from_bytes

from packaging.requirements import Requirement

from samples import ROOT, SMALL_FLAGS, store_record


def pip(*arguments):
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", arguments[0], *offline, *arguments[1:]], check=True
    )


def test_the_wheel_and_the_example_plugin_work_outside_the_checkout(tmp_path, photos):
    pip("wheel", ROOT)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = message_from_bytes(
            archive.read(next(n for n in names if n.endswith("METADATA")))
        )
    assert all(name.startswith("fslbench") for name in names)
    # With only lower bounds, installing it never replaces a user's torch by an older one.
    needs = map(Requirement, metadata.get_all("Requires-Dist"))
    assert {bound.operator for need in needs for bound in need.specifier} == {">="}

    pip("install", "--target", "site", wheel, ROOT / "plugins/example")
    # -S skips the .pth files, and with them the checkout's editable install.
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])

    def installed(command):
        arguments = [sys.executable, "-S", "-m", "fslbench", *command.split()]
        return subprocess.check_output(arguments, env=os.environ | {"PYTHONPATH": paths}, text=True)

    record = json.loads(
        installed(f"run --method nearest-pixel --json {SMALL_FLAGS} --dataset {photos}")
    )
    assert record["versions"]["plugin"] == "fslbench-example 0.1.0"
    assert record["accuracy"] > 50
    store_record("other", [50, 60], dataset="cub", split="trinet")
    assert "D²GAN paper" in installed("table --published")
    assert "split=trinet" in installed("sweep d2gan-table3 --dry-run")
    assert installed("report") == "report.html\n"
