"""Whole runs under the protocols beyond fixed N-way K-shot."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import fslbench
from fslbench.data.image_benchmarks import EuroSat
from fslbench.engine import evaluation
from fslbench.plugin.registry import Registry
from samples import EXAMPLE_PLUGIN, make_classes, png, write, write_folders, write_plugin

FROZEN = """
import torch, fslbench

class Pixels(fslbench.Backbone):
    name, frozen, outside_data, image_size = "pixels", True, True, 16

    def build(self, channels, size):
        return torch.nn.Sequential(torch.nn.AvgPool2d(4), torch.nn.Flatten())

@fslbench.hookimpl
def fslbench_backbones():
    return [Pixels]
"""


@pytest.fixture(autouse=True)
def frozen(fresh_start):
    write("frozen.py", FROZEN)


def frozen_run(dataset, method="centroid", **settings):
    return fslbench.run(method, dataset, backbone="pixels", plugins=["frozen.py"], **settings)


def exported(**settings):
    return list(csv.DictReader(io.StringIO(fslbench.export_episodes(**settings))))


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "target"
    return write_folders(folder, make_classes([f"t{name}" for name in "abcdef"], 6, seed=1))


PROTOCOLS = {
    "all-way": "ways = 'all'\nshots = 2\nepisodes = 2",
    "variable": "ways = '2-4'\nshots = '1-2'\nqueries = 1\nepisodes = 3",
}


@pytest.mark.parametrize("sampler", PROTOCOLS)
def test_every_method_runs_under_every_sampler(sampler, photos, target):
    registry = Registry()
    names = [name for name in registry.names("method") if not name.startswith("l2l-meta")]
    names = [name for name in names if not registry.get("method", name).missing()]
    suite = (
        f"datasets = '{photos}'\nmethods = {names}\nrecipe = 'smoke'\n{PROTOCOLS[sampler]}\n"
        f"protocol = {{ image_size = 16, test_on = '{target}' }}"
    )
    outcomes = fslbench.sweep(write("a.toml", suite))
    assert [each.error or each.skipped or each.record.classes for each in outcomes] == [6] * len(
        names
    )


def test_a_method_that_cannot_apply_is_skipped_with_the_reason(target, cli):
    write(
        "a.toml",
        f"datasets = '{target}'\nways = 'all'\nshots = [0, 1]\nepisodes = 2\n"
        "plugins = 'frozen.py'\nbackbone = 'pixels'\n"
        "methods = [{ name = 'protonet', backbone = 'default' }, 'svm', 'dc']",
    )
    reply = cli("sweep a.toml")
    assert reply.status == 0
    assert (reply.err.count("skipped"), reply.out.count("SVM")) == (5, 1)
    for reason in ("uses no class names", "Training needs at least 2", "dc needs training classes"):
        assert reason in reply.err


def test_all_way_never_scores_a_class_that_was_trained_on(photos):
    with pytest.raises(fslbench.UserError, match="also training or validation images"):
        fslbench.run("svm", photos, ways="all", recipe="smoke", protocol={"test_on": str(photos)})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--ways 2-7", "7-way episodes need 7 test classes"),
        ("--ways 2-5 --shots 1-9 --queries 1", "need 10 distinct images"),
        ("--ways 5-2", "from low to high"),
        ("--ways many", "a range such as"),
        ("--ways 1-5", "greater than or equal to 2"),
        ("--shots all", "need --ways all"),
        ("--ways all --shots 1-3", "one number of shots"),
        ("--ways all --shots 6", "Use --shots 5"),
        ("--ways all --queries 3", "Drop --queries"),
        ("--ways all --on val", "too small to set validation images aside"),
        ("--ways 9 --protocol sampler=meta-dataset", "Drop --ways"),
        ("--ways 2-5 --protocol imbalance=2", "one number of ways"),
        ("--protocol sampler=meta-datset", "Did you mean 'meta-dataset'"),
        ("--protocol group_column=patient", "has the column 'patient'"),
    ],
)
def test_a_protocol_that_the_data_cannot_serve_is_refused(flags, words, target, cli):
    reply = cli(
        f"run --method centroid --backbone pixels --plugin frozen.py {flags} --dataset", target
    )
    assert reply.status == 2
    assert words in reply.err


def test_small_data_keeps_all_its_classes_and_gets_a_wide_interval(cli):
    classes = make_classes("abcdef", 12)
    write_folders("few", {name: each[: 5 + at] for at, (name, each) in enumerate(classes.items())})
    assert frozen_run("few", queries=2, episodes=5).classes == 6
    assert frozen_run("few", queries=2, episodes=5, split="auto").classes == 5
    record = frozen_run("few", ways="all", shots="all")
    assert (record.cross_validated, record.episodes, len(record.class_accuracies)) == (True, 300, 6)
    assert record.ci95_data > 3 * record.ci95
    assert "all 6 classes, cross-validated" in cli("table --shots all").out


def test_a_suite_trains_once_and_ranks_over_its_targets(photos, target, trainings):
    other = write_folders("other", make_classes([f"o{name}" for name in "abcde"], 4, seed=2))
    suite = write(
        "a.toml",
        f"datasets = '{photos}'\nmethods = ['centroid', 'svm']\nrecipe = 'smoke'\nqueries = 3\n"
        f"episodes = 9\nprotocol = {{ image_size = 16, test_on = ['{target}', './{other}'] }}",
    )
    assert [outcome.record.classes for outcome in fslbench.sweep(suite)] == [6, 5, 6, 5]
    assert trainings == ["pretraining"]
    cells = json.loads(fslbench.table(suite=suite, format="json"))
    assert sum(cell["mean_rank"] for cell in cells) == 2 * (1 + 2)
    assert "trained on photos" in fslbench.table(suite=suite)


def test_tuning_for_a_target_uses_the_sources_validation_classes(photos, target):
    settings = {"recipe": "smoke", "queries": 3, "episodes": 9, "trials": 2}
    (plain,) = fslbench.tune("svm", photos, protocol={"image_size": 16}, **settings)
    (crossed,) = fslbench.tune(
        "svm", photos, protocol={"image_size": 16, "test_on": str(target)}, **settings
    )
    assert crossed.tuning == plain.tuning
    assert crossed.classes == 6


@pytest.fixture
def patients():
    """Features that tell patients apart, and say nothing of the labels."""
    random = np.random.default_rng(0)
    group = np.arange(5 * 4).repeat(8)
    features = random.normal(size=(20, 32))[group] + random.normal(0, 0.3, (160, 32))
    np.savez("scans.npz", features=features, labels=group // 4, group=group)
    return "scans.npz"


@pytest.mark.parametrize(
    "settings", [{"shots": 5, "queries": 5, "episodes": 99}, {"ways": "all", "shots": 5}]
)
def test_groups_stop_a_leak(settings, patients):
    leaky = fslbench.run("centroid", patients, protocol={"groups": False}, **settings)
    honest = fslbench.run("centroid", patients, **settings)
    assert leaky.accuracy > 60
    assert abs(honest.accuracy - 20) < honest.ci95_data
    assert "groups apart" in fslbench.table(format="markdown")


def test_a_list_names_groups_and_a_class_needs_two(target):
    files = sorted(path.relative_to(target) for path in target.glob("*/*"))

    def listed(heading, group):
        rows = (f"{target / file},{file.parent},{group(file)}" for file in files)
        return write(f"{heading}/list.csv", "\n".join([f"path,label,{heading}", *rows]))

    by_pairs = listed("Patient ID", lambda file: f"{file.parent}{int(file.stem) // 2}")
    rows = exported(
        dataset=by_pairs, ways="all", episodes=9, protocol={"group_column": "patient_id"}
    )
    sides = {(r["episode"], r["label"], int(Path(r["file"]).stem) // 2, r["role"]) for r in rows}
    assert len({side[:3] for side in sides}) == len(sides)
    with pytest.raises(fslbench.UserError, match="'ta'.* are in one group"):
        exported(dataset=listed("group", lambda file: file.parent), ways="all")


NAMES = """
import fslbench

class Mine(fslbench.Method):
    name, uses_names = "mine", True

    def classify(self, task):
        with open("seen", "w") as file:
            print(sorted(task.names[0]), task.prompt, [1, task.support.shape[1]], file=file)
        return task.randn(1, task.ways).expand(-1, task.query.shape[1], -1)

@fslbench.hookimpl
def fslbench_methods():
    return [Mine]
"""


def write_coop(folder, names):
    lists = {"train": range(3), "val": [3], "test": [4, 5]}
    content = {
        part: [
            [f"{label}/{n}.png", at, name]
            for at, (label, name) in enumerate(names.items())
            for n in numbers
        ]
        for part, numbers in lists.items()
    }
    return write(f"{folder}/split_zhou_OxfordPets.json", json.dumps(content, indent=4))


def test_a_coop_file_divides_the_images_and_names_the_classes():
    write_folders("pets/images", make_classes("abc", 7))
    file = write_coop("pets", {"a": "great_dane", "b": "crane", "c": "crane"})
    write("elsewhere.json", file.read_bytes())
    ways = [
        {"dataset": "pets"},
        {"dataset": file},
        {"dataset": "pets/images", "split": "elsewhere.json"},
    ]
    first, *others = (exported(ways="all", shots=2, episodes=2, **each) for each in ways)
    assert others == [first, first]
    roles = {(row["role"], Path(row["file"]).stem) for row in first}
    assert roles >= {("validation", "3"), ("query", "4"), ("query", "5")}
    assert {stem for role, stem in roles if role == "support"} <= set("012")
    plugin = write("names.py", NAMES)
    record = fslbench.run("mine", file, ways="all", shots=0, plugins=[plugin])
    assert (
        Path("seen").read_text()
        == "['crane', 'crane', 'great dane'] a photo of a {}, a type of pet. [1, 0]\n"
    )
    other = fslbench.run(
        "mine", file, ways="all", shots=0, plugins=[plugin], protocol={"prompt": "{}!"}
    )
    assert record.names_id != other.names_id
    Path("pets/images/b/4.png").unlink()
    with pytest.raises(fslbench.UserError, match="1 missing image: b/4.png"):
        exported(dataset=file, ways="all")


def test_only_a_method_that_asks_sees_validation_images():
    write_folders("pets/images", make_classes("abc", 7))
    file = write_coop("pets", {"a": "x", "b": "y", "c": "z"})
    check = (
        "nearest * (1 if task.validation is None else -(task.validation_labels.sum() == 3).int())"
    )
    records = [
        fslbench.run("mine", file, ways="all", plugins=[write_plugin("a.py", check, body=body)])
        for body in ("", "    uses_validation = True")
    ]
    assert [(each.uses_validation, each.accuracy > 50) for each in records] == [
        (False, True),
        (True, False),
    ]


def test_eurosat_is_divided_by_its_files_numbers(cli):
    dataset = EuroSat()
    for label, images in make_classes(dataset.classes, 14).items():
        for number, pixels in enumerate(images, 1):
            write(f"copy/eurosat/2750/{label}/{label}_{number}.png", png(pixels))
    record = frozen_run("eurosat", source="copy", ways="all")
    assert (record.split, record.partial, record.classes) == ("coop", True, 10)
    assert "Sea or Lake" in record.class_accuracies
    rows = exported(dataset="eurosat", source="copy", ways="all", episodes=1)
    scored = sorted(
        int(r["file"][14:-4]) for r in rows if (r["role"], r["label"]) == ("query", "Forest")
    )
    assert scored == [n for n, part in enumerate(dataset._parts["Forest"][:14], 1) if part == "T"]
    assert frozen_run("eurosat", source="copy", queries=3, episodes=2).classes == 10
    assert "divided: " in cli("data eurosat --source copy").out


@pytest.mark.parametrize(
    ("name", "sizes"), {"eurosat": [13500, 5400, 8100], "caltech101": [4128, 1649, 2465]}.items()
)
def test_the_coop_lists_have_their_published_sizes(name, sizes):
    parts = "".join(Registry().get("dataset", name)()._parts.values())
    assert [parts.count(letter) for letter in ".vT"] == sizes


def test_long_lists_of_queries_are_answered_in_pieces(target, monkeypatch):
    settings = {"ways": "all", "episodes": 3, "plugins": [EXAMPLE_PLUGIN]}
    whole = fslbench.run("nearest-pixel", target, **settings)
    monkeypatch.setattr(evaluation, "MOST_VALUES_OF_MAPS", 10**5)
    monkeypatch.setattr(evaluation, "FEWEST_QUERIES_AT_ONCE", 7)
    pieces = fslbench.run("nearest-pixel", target, again=True, **settings)
    assert (pieces.episode_accuracies, pieces.ci95_data) == (
        whole.episode_accuracies,
        whole.ci95_data,
    )


def test_large_tasks_give_what_small_ones_give(monkeypatch):
    from fslbench.tensors import distances
    from fslbench.tensors import task as tasks
    from fslbench_heads import softmax_solver
    from samples import make_method, make_task

    task = make_task((8,), shots=3)
    methods = [make_method(name, (8,), centre=False) for name in ("logreg", "laplacianshot")]
    plain = [method.classify(task) for method in methods]
    monkeypatch.setattr(tasks, "LARGEST_ONE_HOT", 0)
    monkeypatch.setattr(softmax_solver, "LOGITS_AT_ONCE", 20)
    monkeypatch.setattr(distances, "ROWS_AT_ONCE", 4)
    torch.testing.assert_close(
        [each.classify(task) for each in methods], plain, rtol=1e-3, atol=1e-3
    )


def test_a_suite_shows_its_own_runs_and_no_others(photos, target):
    file = write_coop("lists", {f"t{name}": name for name in "abcdef"})
    twin = write_folders("twin/target", make_classes([f"o{name}" for name in "abcde"], 4, seed=2))
    common = "methods = 'centroid'\nbackbone = 'pixels'\nplugins = 'frozen.py'\n"
    common += "queries = 2\nepisodes = 2"
    crossed = f"datasets = '{photos}'\nways = [5, 'all']\nprotocol.test_on = "
    suites = [
        f"datasets = '{target}'",
        f"datasets = {{ name = '{target}', split = 'auto' }}",
        f"datasets = {{ name = '{target}', split = '{file}' }}\nways = [5, 'all']",
        f"{crossed}'{target}'",
        f"{crossed}'./{twin}'",
        f"{crossed}'{target}'\nprotocol.test_split = '{file}'",
    ]
    files = [write(f"{at}.toml", f"{common}\n{text}") for at, text in enumerate(suites)]
    ids = [{outcome.record.id for outcome in fslbench.sweep(each)} for each in files]
    tables = [json.loads(fslbench.table(suite=each, format="json")) for each in files]
    assert [{run for cell in cells for run in cell["runs"]} for cells in tables] == ids
