import importlib
import json
import re
import shutil
import subprocess
import sys

import pytest

import fslbench
from fslbench import UserError
from fslbench.plugin.offers import about
from fslbench.plugin.registry import Registry, plugin_files
from samples import ROOT, SMALL_FLAGS, small_run, stored_runs, write, write_plugin

BROKEN = {
    "syntax": "def (",
    "import": "import no_such_module",
    "exit": "raise SystemExit(3)",
    "no hook": "x = 1",
    "misspelt hook": "import fslbench\n@fslbench.hookimpl\ndef fslbench_method(): return []",
    "not a method": "import fslbench\n@fslbench.hookimpl\ndef fslbench_methods(): return [int]",
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_named_and_the_others_work(fault, cli, photos):
    write("broken.py", BROKEN[fault])
    write_plugin("good.py", "nearest", header="print('chatter')")
    flags = f"--plugin broken.py --plugin good.py {SMALL_FLAGS} --json --dataset {photos}"
    reply = cli(f"run --method mine {flags}")
    assert json.loads(reply.out)["method"] == "mine"
    assert "broken.py is broken" in reply.err
    reply = cli(f"run --method theirs {flags}")
    assert reply.status == 2
    assert "broken.py" in reply.err.splitlines()[-1]


def test_a_broken_installed_plugin_is_named_and_the_others_work(cli, monkeypatch, tmp_path):
    write("site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1")
    write("site/faulty-1.dist-info/entry_points.txt", "[fslbench]\nfaulty = no_such_module")
    monkeypatch.syspath_prepend(tmp_path / "site")
    reply = cli("list methods")
    assert reply.status == 0
    assert "faulty is broken" in reply.err
    assert "protonet" in reply.out


def test_a_plugin_cannot_pass_for_another(photos):
    with pytest.raises(UserError, match="defined by both"):
        small_run("protonet", photos, plugins=[write_plugin("p.py", "nearest", name="protonet")])


def test_an_edit_gives_a_new_number_and_undoing_it_the_old_one(photos):
    def shown(sign):
        record = small_run("mine", photos, plugins=[write_plugin("p.py", f"{sign}nearest")])
        (cell,) = json.loads(fslbench.table(format="json"))
        assert cell["runs"] == [record.id]
        return record.accuracy

    first, second, third = map(shown, "+-+")
    assert first == third > 50 > second
    assert "Supersedes 1 record" in fslbench.table()


@pytest.mark.parametrize("lazy", [False, True])
def test_an_edit_to_a_helper_counts_too(lazy, photos, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    header = "def sign():\n    from helper import SIGN\n    return SIGN" + "\nsign()" * (not lazy)
    write_plugin("mine/p.py", "sign() * nearest", header=header)
    accuracies = []
    for sign in (1, -1):
        write("mine/helper.py", f"SIGN = {sign}")
        accuracies.append(small_run("mine", photos, plugins=["mine/p.py"]).accuracy)
    assert accuracies[0] > 50 > accuracies[1]


@pytest.mark.parametrize(("file", "counts"), [("theirs/__init__.py", False), ("ours.py", True)])
def test_a_library_in_any_folder_is_not_a_helper(file, counts, photos, monkeypatch):
    """As `pip install --target` leaves it, here among the user's own files."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("mine/theirs-1.0.dist-info/RECORD", "theirs/__init__.py,,\r\ntheirs/ours.py,,\r\n")
    write("mine/theirs/__init__.py", "")
    write("mine/ours.py", "")
    write_plugin("mine/p.py", "nearest", header="import ours, theirs")
    first = small_run("mine", photos, plugins=["mine/p.py"]).id
    write(f"mine/{file}", "VERSION = 2")
    assert (small_run("mine", photos, plugins=["mine/p.py"]).id != first) == counts


def test_nothing_is_reused_where_no_source_can_be_read(photos):
    def with_sign(sign):
        class Signed(fslbench.Method):
            name = "signed"

            def classify(self, task):
                means = task.class_means().flatten(2)
                return -sign * fslbench.squared_distances(task.query.flatten(2), means)

        return Signed

    assert small_run(with_sign(1), photos).accuracy > 50 > small_run(with_sign(-1), photos).accuracy


def test_every_plugin_in_the_tutorial_runs(cli):
    page = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/plugins*.md"))
    files = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page, re.DOTALL)
    commands = re.findall(r"^fslbench (.*--plugin.*)$", page, re.MULTILINE)
    assert len(files) >= 3
    for name, code in files:
        write(name, code)
        assert any(name in command for command in commands)
    for command in commands:
        assert cli(command + " --episodes 20" * command.startswith("run")).status == 0
    assert len(stored_runs()) >= 3
    assert all(record.accuracy > 25 for record in stored_runs())


def test_a_class_that_outlives_an_edit_does_not_speak_for_the_new_code(photos, monkeypatch):
    monkeypatch.syspath_prepend(write_plugin("notebook/idea.py", "-nearest").parent.absolute())
    old = importlib.import_module("idea").Mine
    write_plugin("notebook/idea.py", "1 * nearest")
    assert small_run(old, photos).accuracy < 20
    new = importlib.reload(sys.modules["idea"]).Mine
    assert small_run(old, photos).accuracy < 20
    assert small_run(new, photos).accuracy > 50
    del sys.modules["idea"]


READER = """
import fslbench

class Mine(fslbench.Dataset):
    name = "mine"

    def read(self, folder):
        found = super().read(folder)
        return fslbench.Listing(lambda: (e._replace(label=%s) for e in found.examples()))

@fslbench.hookimpl
def fslbench_datasets():
    return [Mine]
"""


def test_an_edit_to_a_dataset_plugin_reads_its_archive_again(photos):
    def classes(label):
        plugins = [write("p.py", READER % label)]
        return fslbench.describe("mine", source="a.zip", plugins=plugins).smallest

    shutil.make_archive("a", "zip", photos)
    assert "CLASS00" in classes("e.label.upper()")
    assert "class00" in classes("e.label")
    with pytest.raises(UserError, match="dataset mine failed with ZeroDivisionError"):
        classes("1 / 0")


def test_options_of_any_type_can_be_typed(cli, photos):
    header = """
from typing import Literal
class Choices(fslbench.Options):
    norm: Literal["none", "l2"] = "l2"
    sizes: tuple[int, ...] = ()
    limit: int | None = 1
"""
    write_plugin("p.py", "nearest", header=header, body="    options: Choices")
    flags = "--set norm=none --set sizes=[1,3] --set limit=none --json --dataset"
    record = json.loads(cli(f"run --method mine --plugin p.py {SMALL_FLAGS} {flags}", photos).out)
    assert record["options"] == {"norm": "none", "sizes": [1, 3], "limit": None}


def test_listing_imports_no_method_and_a_run_only_its_own(photos):
    program = """if True:
        import sys, fslbench.cli.catalogue
        fslbench.cli.catalogue.catalogue("methods")
        assert "torch" not in sys.modules
        fslbench.run("centroid", sys.argv[1], recipe="smoke", queries=3, episodes=2)
        print(*sorted(name for name in sys.modules if name.startswith("fslbench_") and "." in name))
    """
    reply = subprocess.run([sys.executable, "-c", program, photos], capture_output=True, text=True)
    assert reply.stdout.split() == ["fslbench_heads.centroid", "fslbench_pretraining.supervised"]


@pytest.mark.parametrize("kind", ["method", "pretraining", "backbone", "figure"])
def test_what_is_listed_without_importing_is_what_the_class_says(kind):
    registry = Registry()
    for (offer,) in (registry.offers(kind, name) for name in registry.names(kind)):
        assert offer.about == about(offer.loaded)


def test_methods_are_listed_by_family_within_the_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    families = cli("list methods --plugin", write_plugin("p.py", "nearest")).out.split("\n\n")
    assert max(len(line) for family in families for line in family.splitlines()) <= 80
    (transductive,) = (family for family in families if family.startswith("Transductive"))
    assert "\n  tim " in transductive and "protonet" not in transductive
    assert "p.py\n  mine" in families


NAMING = "import fslbench\n@fslbench.hookimpl\ndef fslbench_methods():\n    return {}"


@pytest.mark.parametrize(
    ("target", "message"), [("gone:Mine", "No module named 'gone'"), ("p:Mine", "is named 'mine'")]
)
def test_an_installed_class_that_is_only_named_fails_by_itself(target, message, cli, monkeypatch):
    write_plugin("site/p.py", "nearest")
    write("site/naming.py", NAMING.format({"other": target}))
    write("site/naming-1.dist-info/METADATA", "Name: naming\nVersion: 1")
    write("site/naming-1.dist-info/entry_points.txt", "[fslbench]\nnaming = naming")
    monkeypatch.syspath_prepend("site")
    assert "protonet" in cli("list methods").out
    assert message in cli("run --method other").err
    for name in ("naming", "p"):
        sys.modules.pop(name, None)


def test_a_module_that_a_file_only_names_travels_with_it(tmp_path):
    write_plugin("named.py", "nearest")
    file = write(tmp_path / "naming.py", NAMING.format({"mine": "named:Mine"}))
    assert set(plugin_files(file, Registry([file]))) == {"naming.py", "named.py"}
