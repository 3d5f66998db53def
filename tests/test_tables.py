import csv
import io
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import fslbench
from samples import COMMAND, store_record, write

SCORES = np.random.default_rng(0).uniform(40, 80, 600)
WOBBLE = np.resize([-8, 8], 600)
HOSTILE = r"=1+1 <script>alert(1)</script> | *a* $x_1$ 5% & \input{x} #{~^} [b]"


def cells(**arguments):
    return json.loads(fslbench.table(format="json", **arguments))


@pytest.fixture
def three_methods():
    store_record("best", SCORES + 5)
    store_record("close", SCORES + 4.9 + WOBBLE)
    store_record("worse", SCORES + 4.5 + WOBBLE / 8, transductive=True)
    store_record("best", SCORES + 9, shots=5)


def test_rows_columns_and_bold(three_methods):
    best = {(cell["method"], cell["shots"]): cell["best"] for cell in cells()}
    assert best == {("best", 1): True, ("close", 1): True, ("worse", 1): True, ("best", 5): True}
    header, _, first, _, third, *notes = fslbench.table(format="markdown").splitlines()
    assert "Omniglot 1-shot" in header
    assert f"**{SCORES.mean() + 5:.2f} ± " in first
    assert "worse †" in third
    assert "not training luck" in " ".join(notes)


def test_differences_worst_episodes_and_published_rows(three_methods):
    found = cells(baseline="worse", show=["worst", "times"], published=True)
    assert found[0]["difference"] == pytest.approx(0.5)
    assert found[0]["worst"] == pytest.approx(np.sort(SCORES + 5)[:30].mean())
    published = {(cell["method"], cell["shots"]): cell for cell in found if cell["published"]}
    assert published["MetaGAN+RN", 1]["accuracy"] == 99.67
    text = fslbench.table(baseline="worse", show=["times"], published=True)
    assert "Published: MetaGAN paper" in text
    assert "§ MetaGAN paper, Omniglot: split not stated" in text


@pytest.mark.parametrize(
    "change",
    [
        {"split": "other"},
        {"data_id": "other"},
        {"episodes_id": "other"},
        {"partial": True},
        {"recipe": "paper"},
        {"backbone": "resnet12"},
        {"options": {"lr": 1}},
        {"options": {"lr": 1}, "overrides": {"lr": 1}},
        {"protocol": {"labelled": 0.1}},
        {"protocol": {"imbalance": 2}},
        {"image_size": 224},
        {"preprocessing_id": "other"},
        {"protocol_version": 2},
        {"queries": 5},
        {"ways": 20},
        {"label": "mine"},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", [0, 1])
def test_different_runs_are_neither_pooled_nor_dropped(change, seed):
    store_record("a", [50, 60])
    store_record("a", [70, 80], seed=seed, **change)
    assert sorted(cell["accuracy"] for cell in cells()) == [55, 75]
    header, _, *rows = fslbench.table(format="markdown").split("\n\n")[0].splitlines()
    names = [row.split("|")[1:-2] for row in rows] if len(rows) > 1 else header.split("|")[-3:-1]
    assert names[0] != names[1]


def test_seeds_are_pooled_and_widen_the_interval():
    store_record("a", SCORES)
    (alone,) = cells()
    store_record("a", SCORES + 3, seed=1)
    store_record("a", SCORES - 3, seed=2)
    (pooled,) = cells()
    assert (pooled["seeds"], pooled["accuracy"]) == ([0, 1, 2], pytest.approx(alone["accuracy"]))
    assert pooled["ci95"] > 5 * alone["ci95"]
    assert "spread of 3 seeds" in fslbench.table(width=200)


def test_seeds_of_different_code_are_not_pooled():
    store_record("a", [50, 60], source_id="old")
    store_record("a", [70, 80], source_id="new", seed=1)
    assert [cell["conditions"] for cell in cells()] == ["source=new", "source=old"]


def test_folders_merge_by_copying():
    record = store_record("a", [50, 60])
    shutil.copytree("results", "other")
    store_record("b", [50, 60])
    shutil.move("other", "results/from a colleague")
    assert [cell["runs"] for cell in cells() if cell["method"] == "a"] == [[record.id]]


def test_damaged_records_are_named_and_the_rest_are_shown(cli):
    good = store_record("a", [50, 60]).model_dump(mode="json")
    damaged = {
        "half.json": json.dumps(good)[:99],
        "list.json": "[]",
        "future.json": json.dumps(good | {"format": 2}),
        "edited.json": json.dumps(good | {"accuracy": 99}),
        "moved.json": json.dumps(good | {"shots": 5}),
        "nan.json": json.dumps(good | {"episode_accuracies": [float("nan")]}),
    }
    for name, content in damaged.items():
        write(f"results/{name}", content)
    reply = cli("table")
    assert reply.status == 0
    assert "55.00" in reply.out
    assert all(name in reply.err for name in damaged)


def test_a_record_of_format_1_opens_whole():
    stored = json.loads(Path(__file__).with_name("record_format_1.json").read_text())
    write("results/old.json", json.dumps(stored))
    assert (
        fslbench.Record.model_validate(stored).model_dump(mode="json", exclude_unset=True).items()
        >= stored.items()
    )
    assert cells()[0]["accuracy"] == pytest.approx(stored["accuracy"])


def test_an_empty_store_and_bad_arguments(cli):
    assert (cli("table").status, cli("table --format json").out) == (0, "[]\n")
    store_record("a", [50])
    assert "±" not in cli("table").out.split("\n\n")[0]
    assert "Did you mean 'latex'" in cli("table --format latx").err
    assert "Did you mean 'omniglot'" in cli("table --dataset omniglut").err


def test_reading_results_imports_no_torch(three_methods):
    script = (
        "import sys, fslbench, fslbench.cli.main;"
        "fslbench.table(), fslbench.table(suite='quick'), fslbench.compare('best', 'close');"
        "fslbench.load_results(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([COMMAND[0], "-c", script]).returncode == 0


@pytest.fixture
def hostile_names(three_methods):
    names = dict.fromkeys(["label", "dataset", "split", "backbone"], HOSTILE)
    stage = {
        "name": HOSTILE,
        "steps": 1,
        "seconds": 1,
        "points": [{"step": 1, "loss": 1, "accuracy": 1}],
    }
    store_record(HOSTILE, SCORES, overrides={"x": "line\nbreak"}, stages=[stage], **names)


def test_names_stay_text_in_csv_and_markdown(hostile_names):
    rows = list(csv.DictReader(io.StringIO(fslbench.table(format="csv"))))
    assert f"'{HOSTILE}" in {row["method"] for row in rows}
    lines = fslbench.table(format="markdown").split("\n\n")[0].splitlines()
    assert len({line.replace(r"\|", "").count("|") for line in lines}) == 1
    assert "<script>" not in "".join(lines)


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="needs pdflatex")
def test_the_latex_table_compiles(hostile_names):
    table = fslbench.table(format="latex", baseline="worse", show=["worst"], published=True)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write("t.tex", f"{start}\n{table}\n\\end{{document}}")
    compiled = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True
    )
    assert compiled.returncode == 0, compiled.stdout


def test_the_report_is_self_contained_and_names_stay_text(hostile_names):
    tags, sources, text = set(), [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            sources.extend(value for key, value in attributes if key in ("src", "href"))

        def handle_data(self, data):
            text.append(data)

    Page().feed(fslbench.report().read_text(encoding="utf-8"))
    assert not tags & {"script", "link"}
    assert len(sources) == 7
    assert all(source.startswith("data:image/svg+xml") for source in sources)
    assert {HOSTILE, "Paired differences", "Learning curves", "Provenance"} <= set(text)


def test_compare_gives_the_paired_difference_and_its_limits(three_methods, cli):
    (found,) = json.loads(cli("compare best worse --json").out)
    assert (found["difference"], found["wins"], found["losses"]) == (pytest.approx(0.5), 300, 300)
    assert found["ci95"] == pytest.approx(1.964 / 599**0.5, rel=1e-3)
    assert found["p_value"] < 1e-20
    for words in ("best is better than worse", "these two trained models", "worse is transductive"):
        assert words in cli("compare worse best").out
    assert "No significant difference" in cli("compare best close").out


def test_training_luck_overturns_a_verdict_on_two_models():
    for seed, (ours, theirs) in enumerate([(3, 0), (-1, 2), (1, 0)]):
        store_record("a", SCORES + ours + WOBBLE / 8, seed=seed)
        store_record("b", SCORES + theirs, seed=seed)
    assert fslbench.compare("a:seed=0", "b:seed=0")[0].p_value < 1e-9
    (found,) = fslbench.compare("a", "b")
    assert found.verdict.startswith("No significant difference. This is about the methods")


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"shots": 5}, "shots (1 against 5)"), ({"episodes_id": "other"}, "their images")],
)
def test_compare_refuses_other_episodes(change, reason, cli):
    store_record("a", SCORES)
    store_record("b", SCORES, **change)
    reply = cli("compare a b")
    assert reply.status == 2
    assert reason in reply.err


def test_selectors(cli):
    store_record("a", SCORES, label="my idea")
    plain = store_record("gan", SCORES + 1, options={"ar": True, "lr": 0.001})
    store_record("gan", SCORES + 2, options={"ar": False, "lr": 0.001}, overrides={"ar": False})
    meanings = {plain.id[:8]: 1, "gan:ar=true": 1, "gan:ar=False,lr=1e-3,backbone=conv4": 2}
    for selector, gap in meanings.items():
        assert fslbench.compare(selector, "my idea")[0].difference == pytest.approx(gap)
    assert "gan (ar=false)" in cli("compare gan a").err
    assert "Did you mean 'gan'" in cli("compare gun a").err
    assert "Did you mean 'ar'" in cli("compare gan:arr=1 a").err


def test_a_cell_of_older_code_is_marked():
    store_record("a", [50, 60], source_id="old", created="2020-01-01T00:00:00Z")
    store_record("a", [70, 80], source_id="new", created="2021-01-01T00:00:00Z", shots=5)
    assert [cell["outdated"] for cell in cells()] == [True, False]
    assert "¶ Made with older source code" in fslbench.table()


def test_an_old_default_that_is_now_an_override_is_superseded():
    new = {"source_id": "new", "created": "2021-01-01T00:00:00Z"}
    store_record("a", [10, 10], options={"k": 1}, source_id="old")
    store_record("a", [20, 20], options={"k": 2}, **new)
    store_record("a", [30, 30], options={"k": 1}, overrides={"k": 1}, **new)
    assert {cell["conditions"]: cell["accuracy"] for cell in cells()} == {"": 20, "k=1": 30}
    assert "Supersedes 1 record" in fslbench.table()


@pytest.mark.parametrize("options", [{"k": 1, "added": 0}, {"k": 1, "added": None}, {}])
def test_newer_code_with_other_option_names_supersedes(options):
    store_record("a", [10, 10], options={"k": 1}, source_id="old", created="2020-01-01T00:00:00Z")
    store_record("a", [20, 20], options=options, source_id="new", created="2021-01-01T00:00:00Z")
    assert {cell["conditions"]: cell["accuracy"] for cell in cells()} == {"": 20}
    assert "Supersedes 1 record" in fslbench.table()


def test_a_model_trained_elsewhere_pairs_on_the_same_episodes():
    store_record("a", SCORES + 2)
    store_record("b", SCORES, dataset="glyphs", protocol={"test_on": "omniglot"})
    assert fslbench.compare("a", "b")[0].difference == pytest.approx(2)
