"""A score never depends on what was run before, and only a change of meaning makes new work."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fslbench
from fslbench import UserError
from fslbench.results.store import ResultStore
from fslbench.runs import plan
from fslbench.support import syntax
from samples import ROOT, SMALL_FLAGS, pixel_run, small_run, stored_runs, write, write_plugin

HEAD = """
from dataclasses import replace
import torch
import fslbench

class Options(fslbench.FeatureOptions):
    p: float = 0.0

class Mine(fslbench.FeatureMethod):
    name = "mine"
    options: Options

    def classify(self, task):
        return fslbench.cosines(task.query, task.class_means())

    %s

@fslbench.hookimpl
def fslbench_methods():
    return [Mine]
"""


def head_run(photos, body, **changes):
    return small_run("mine", photos, plugins=[write("p.py", HEAD % body)], **changes)


@pytest.mark.parametrize(
    "change",
    [
        "def stages(self): return [replace(s, steps=2) for s in super().stages()]",
        "def stages(self): return [super().stages()[0].updates]",
        "def build(self): self.backbone.network.append(torch.nn.Dropout(0.9))",
        "def build(self): self.backbone.pool = lambda maps: maps[:, :, 0, 0]",
        "def build(self): self.backbone.network[0].conv.weight.data.normal_()",
    ],
)
def test_a_head_that_reaches_for_the_pretraining_is_told_what_to_write(change, photos, trainings):
    with pytest.raises(UserError, match="subclass fslbench.Pretraining"):
        head_run(photos, change)
    assert not trainings


@pytest.mark.parametrize(
    "change",
    [
        "def observe_base(self, *_): self.backbone.network[0].conv.weight.data.normal_()",
        "def observe_base(self, *_): self.backbone.pool = lambda maps: maps[:, :9, 0, 0]",
        "def observe_base(self, features, labels): features.zero_()",
    ],
)
def test_what_a_head_does_to_its_copy_stays_with_it(change, photos, tmp_path, monkeypatch):
    runs = {"mine": lambda: head_run(photos, change, again=True)}
    runs["svm"] = lambda: small_run("svm", photos, again=True)
    scores = []
    for order in (["mine", "svm"], ["svm", "mine"]):
        monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / order[0]))
        scores.append({name: runs[name]().episode_accuracies for name in order})
    assert scores[0] == scores[1]
    plain = small_run("centroid", photos).episode_accuracies
    assert (scores[0]["mine"] == plain) == ("backbone" not in change)


def test_one_pretraining_seed_gives_one_answer_whichever_seed_ran_first(
    photos, tmp_path, monkeypatch
):
    answers = set()
    for seeds in ([0, 1], [1, 0]):
        monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / str(seeds)))
        for seed in seeds:
            options = {"pretrain_seed": 0, "tune_steps": 5}
            record = small_run("baseline++", photos, seed=seed, options=options, again=True)
            answers.add((record.backbone_id, *record.episode_accuracies))
    assert len(answers) == 1


STATEFUL = """
import torch
import fslbench

class Options(fslbench.EpisodicOptions):
    sign: int = 1

class Mine(fslbench.EpisodicMethod):
    name = "mine"
    options: Options
    test_options = ["sign"]

    def build(self):
        self.sign, self.losses, self.mean = self.options.sign, 0, torch.zeros(1)

    def observe_base(self, features, labels):
        self.mean = features.mean(0)

    def loss(self, task):
        self.losses += 1
        return super().loss(task)

    def classify(self, task):
        logits = self.sign * fslbench.cosines(task.query, task.class_means())
        return logits if self.training else logits.roll(self.losses, 2)

@fslbench.hookimpl
def fslbench_methods():
    return [Mine]
"""


def test_a_first_run_scores_as_a_later_one_and_test_options_never_steer_training(
    photos, trainings, tmp_path, monkeypatch
):
    def run(sign):
        options = {"sign": sign, "steps": 3}
        return small_run("mine", photos, plugins=["p.py"], options=options, again=True)

    write("p.py", STATEFUL)
    reverse, later = run(-1), run(1)
    assert trainings == ["episodes"]
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "empty"))
    first = run(1)
    assert (first.id, first.episode_accuracies) == (later.id, later.episode_accuracies)
    assert first.accuracy > 50 > reverse.accuracy


CHECKPOINTED = """
import torch
import fslbench

class Loaded(fslbench.Backbone):
    name = "loaded"
    frozen = %s

    def build(self, channels, size):
        layer = torch.nn.Linear(channels * size**2, 16, bias=False)
        layer.weight.data = torch.load("weights.pt")
        return torch.nn.Sequential(torch.nn.Flatten(), layer)

@fslbench.hookimpl
def fslbench_backbones():
    return [Loaded]
"""


@pytest.mark.parametrize("frozen", [True, False])
def test_a_replaced_checkpoint_is_noticed_even_if_it_is_not_named(frozen, photos):
    write("p.py", CHECKPOINTED % frozen)
    accuracies = []
    for weights in (torch.randn(16, 768), torch.randn(1, 768).repeat(16, 1)):
        torch.save(weights, "weights.pt")
        choices = {"backbone": "loaded", "plugins": ["p.py"], "options": {"pretrain_lr": 1e-6}}
        accuracies.append(small_run("centroid", photos, **choices).accuracy)
        small_run("centroid", photos, seed=len(accuracies), **choices)
    assert accuracies[0] > accuracies[1] + 15
    assert "Supersedes 1 record" in fslbench.table()
    assert sorted(cell["seeds"] for cell in json.loads(fslbench.table(format="json"))) == [
        [0, 2],
        [1],
    ]


@pytest.mark.parametrize(
    "body",
    [
        '    input_files = ["in/sign.txt"]',
        '    input_files = ["in"]',
        "    options: Options",
        "    options: Nested",
    ],
)
def test_the_content_of_a_named_file_is_in_the_key(body, photos):
    header = "from pathlib import Path\nclass Options(fslbench.Options):\n"
    header += "    file: Path = Path('in/sign.txt')\n"
    header += "class Nested(fslbench.Options):\n    folders: list[Path] = [Path('in')]"
    write_plugin("p.py", "int(Path('in/sign.txt').read_text()) * nearest", "mine", body, header)
    records = []
    for sign in ("+1", "-1", "+1"):
        write("in/sign.txt", sign)
        records.append(small_run("mine", photos, plugins=["p.py"]))
    assert records[0].accuracy > 50 > records[1].accuracy
    assert records[0] == records[2]


HIDDEN_STATE = """
import numpy as np
import torch
import fslbench

class Projection(torch.nn.Module):
    def forward(self, images):
        return images.flatten(1) @ torch.as_tensor(self.matrix)

class Random(fslbench.Backbone):
    name, frozen = "random", True

    def build(self, channels, size):
        layer = Projection()
        layer.matrix = %s
        return layer

@fslbench.hookimpl
def fslbench_backbones():
    return [Random]
"""


@pytest.mark.parametrize("matrix", ["torch.randn(768, 3)", "np.random.randn(768, 3).astype('f4')"])
def test_features_follow_state_that_a_backbone_does_not_save(matrix, photos, tmp_path, monkeypatch):
    choices = {
        "backbone": "random",
        "plugins": [write("p.py", HIDDEN_STATE % matrix)],
        "again": True,
    }
    first, later = (small_run("centroid", photos, seed=seed, **choices) for seed in (0, 1))
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "empty"))
    alone = small_run("centroid", photos, seed=1, **choices)
    assert alone.episode_accuracies == later.episode_accuracies != first.episode_accuracies


def test_corrected_boxes_give_a_new_score(classes):
    class Boxed(fslbench.Dataset):
        name = "boxed"

        def generate(self):
            pairs = [(label, pixels) for label in classes for pixels in classes[label]]
            return fslbench.Listing(lambda: [fslbench.Example(k, "", x, box=box) for k, x in pairs])

    accuracies = []
    for box in ((0, 0, 1, 1), (0, 0, 16, 16)):  # noqa: B007
        protocol = {"image_size": 16, "crop": True}
        accuracies.append(small_run("centroid", Boxed, protocol=protocol).accuracy)
    assert accuracies[0] + 20 < accuracies[1]


SIGN = 1


class Signed(fslbench.Method):
    name, sign = "signed", 1

    def classify(self, task):
        means = task.class_means().flatten(2)
        return -SIGN * self.sign * fslbench.squared_distances(task.query.flatten(2), means)


def test_values_that_are_set_at_run_time_count(photos, monkeypatch):
    first = small_run(Signed, photos).accuracy
    monkeypatch.setattr(Signed, "sign", -1)
    second = small_run(Signed, photos).accuracy
    monkeypatch.setitem(globals(), "SIGN", -1)
    assert small_run(Signed, photos).accuracy == first > 50 > second


def test_an_infinite_default_is_stored_and_loaded(photos):
    header = "class Options(fslbench.Options):\n    limit: float = float('inf')"
    record = small_run(
        "mine",
        photos,
        plugins=[write_plugin("p.py", "nearest", "mine", "    options: Options", header)],
    )
    assert stored_runs() == [record]
    assert fslbench.load_model(record).method.options.limit == float("inf")
    released = record.model_copy(update={"weights_id": "", "options": {"limit": float("inf")}})
    released.id = released.true_id
    ResultStore("released").save(released)
    assert [each.options for each in ResultStore("released").records()] == [{"limit": None}]


def test_a_named_file_must_exist(photos):
    write_plugin("p.py", "nearest", body='    input_files = ["gone.pt"]')
    with pytest.raises(UserError, match="gone.pt, one of the input_files of mine, does not exist"):
        small_run("mine", photos, plugins=["p.py"])


def test_the_record_has_the_precision_that_trained_its_weights(photos, trainings, monkeypatch):
    def run(method, bfloat16, **changes):
        monkeypatch.setattr(plan, "has_fast_bfloat16", lambda device: bfloat16)
        record = small_run(method, photos, options={"pretrain_steps": 2}, **changes)
        return record.hardware["training_precision"], record.backbone_id

    low, full = run("centroid", True), run("svm", False)
    assert (low[0], full[0], len(trainings)) == ("bfloat16", "float32", 2)
    assert low[1] != full[1]
    assert run("centroid", False) == low  # The stored record, which tells the truth.
    assert run("logreg", True, protocol={"image_size": 16, "precision": "float32"}) == full
    assert len(trainings) == 2


def test_a_stage_follows_the_weights_that_it_starts_from(photos, trainings, monkeypatch):
    first = small_run("d2gan", photos)
    stages = Path(os.environ["FSLBENCH_CACHE"], "stages")
    shutil.rmtree(next(p.parent for p in stages.glob("*/*.json") if "pretraining" in p.read_text()))
    # As on other hardware, the same settings now end in other weights.
    monkeypatch.setattr("fslbench.methods.pretraining.schedule", lambda *_: lambda step: 0.5)
    second, control = small_run("d2gan", photos, again=True), small_run("logreg", photos)
    assert trainings == ["pretraining", "gan"] * 2
    assert first.backbone_id != second.backbone_id == control.backbone_id
    assert {first.id, second.id, control.id} == {record.id for record in stored_runs()}
    assert first.id in fslbench.table().partition("trained twice")[2]


KEYS = """
import json
from fslbench.runs.experiment import Experiment
from fslbench.specs.request import make_request

def keys(method):
    run = Experiment(make_request(method=method, dataset=%r, recipe="smoke", queries=3))
    return [run.planned_id, *run.fitter.trainings]

print(json.dumps({name: keys(name) for name in ("maml", "metagan-maml", "d2gan", "svm")}))
"""


def test_only_the_code_that_a_method_uses_is_in_its_keys(photos, tmp_path):
    for folder in (ROOT / "fslbench", *ROOT.glob("plugins/fslbench_*")):
        shutil.copytree(folder, tmp_path / "copy" / folder.name)

    def keys():
        command = [sys.executable, "-B", "-c", KEYS % str(photos)]
        return json.loads(subprocess.check_output(command, cwd="copy"))

    def change(file, old, new):
        path = Path("copy", file)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    before = keys()
    for path in Path("copy").rglob("*.py"):
        tree = ast.parse(path.read_bytes())  # Unparsing changes the layout, and drops comments.
        path.write_text(f"'A docstring.'\n# A comment.\n{ast.unparse(tree)}", encoding="utf-8")
    change("fslbench_d2gan/d2gan.py", "The weight of CR", "Another description")
    change("fslbench_d2gan/d2gan.py", "Li et al.", "Li and others")
    change("fslbench_metagan/figures.py", "Generated'", "Made'")
    change("fslbench_heads/__init__.py", "centroid:Centroid", "centroid:Other")
    assert keys() == before
    change("fslbench_heads/svm.py", "10000", "9999")
    change("fslbench_metagan/losses.py", ".mean()", ".sum()")
    after = keys()
    assert {name for name in before if after[name] != before[name]} == {"svm", "metagan-maml"}
    assert after["svm"][1:] == before["svm"][1:] == before["d2gan"][1:2]  # the pretraining


def test_of_a_users_package_only_the_members_in_use_count(photos, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    files = {
        "__init__": "from .used import sign\nfrom .other import more\nfrom . import factor\n"
        "SCALE = factor.VALUE",
        "used": "def sign(): return 1",
        "other": "more = 1",
        "factor": "VALUE = 1",
    }
    write_plugin("mine/p.py", "sign() * nearest", header="from tools import sign")

    def run_id(**changes):
        for name, text in (files | changes).items():
            write(f"mine/tools/{name}.py", text)
        return small_run("mine", photos, plugins=["mine/p.py"]).id

    first = run_id()
    assert run_id(other="more = 2") == first
    assert len({first, run_id(used="def sign(): return -1"), run_id(factor="VALUE = 2")}) == 3


SAMPLE = """
import a.b as c
class A(B, x=u"é\\N{SNOWMAN}"):
    size: int = Field(1, description="any")
    def f(self, x, /, *y, z=None, **rest) -> "A":
        match x:
            case [1, *others] | {"k": None}: return {**rest, None: ...}
        return f"{x!r:>{z}} and {y}" "." + (lambda: b"" or 1e3 or "")
"""


def test_the_meaning_of_code_is_the_same_on_every_python():
    assert syntax.meaning(ast.parse(SAMPLE).body) == "13312f93a12c6ac7"


@pytest.mark.parametrize(
    ("old", "new"),
    [("1e3", "1000"), ("z=None", "z='None'"), ("!r", ""), ("Field(1", "Field(True"), ("/, ", "")],
)
def test_small_changes_of_meaning_count(old, new):
    before, after = (ast.parse(text).body for text in (SAMPLE, SAMPLE.replace(old, new)))
    assert syntax.meaning(before) != syntax.meaning(after)


class Unregistered(fslbench.EpisodicMethod):
    name = "unregistered"

    def classify(self, task):
        return fslbench.cosines(task.query, task.class_means())


def test_the_model_of_a_class_loads_without_a_plugin(photos, monkeypatch):
    class Local(Unregistered):
        name = "local"

    for method in (Unregistered, Local):
        assert type(fslbench.load_model(small_run(method, photos)).method) is method
    monkeypatch.setattr("fslbench.runs.models._classes", {})  # as in a later process
    assert type(fslbench.load_model(small_run(Unregistered, photos)).method) is Unregistered


def test_a_record_in_a_subfolder_answers_a_run(photos, cli):
    record = pixel_run(photos, results="results/from a colleague")
    assert pixel_run(photos) == record
    assert not list(Path("results").glob("*.json"))


def test_reuse_leaves_the_record_as_it_is(photos):
    def run(logits, header=""):
        body = "    options: Options" if header else ""
        return small_run(
            "mine", photos, plugins=[write_plugin("p.py", logits, "mine", body, header)]
        )

    first = run("nearest")
    content = Path(f"results/{first.id}.json").read_bytes()
    run("-nearest", "class Options(fslbench.Options):\n    added: int = 0")
    assert run("nearest") == first
    assert Path(f"results/{first.id}.json").read_bytes() == content
    assert [cell["runs"] for cell in json.loads(fslbench.table(format="json"))] == [[first.id]]


@pytest.mark.parametrize(
    "change", [{"shots": 5}, {"method": "svm"}, {"pretraining": "cosine"}, {"options": {}}], ids=str
)
def test_a_record_whose_settings_do_not_match_its_id_is_damaged(change, photos, cli):
    record = small_run("centroid", photos)
    path = write(f"results/{record.id}.json", json.dumps(record.model_dump(mode="json") | change))
    assert f"{path}, which is not a readable record: it is damaged" in cli("table").err
    reply = cli(f"run --method centroid {SMALL_FLAGS} --json --dataset", photos)
    assert json.loads(reply.out)["episode_accuracies"] == record.episode_accuracies
    assert "already in the store" not in reply.err
