"""Tables and figures, as they end up on a page."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import fslbench
from benchmarks.reference.records import RECORDS
from fslbench.plugin.registry import Registry
from fslbench.results.titles import RELEASED_METHODS
from samples import ROOT, SMALL_FLAGS, small_run, store_record, write, write_plugin

SCORES = np.random.default_rng(0).uniform(40, 80, 600)


def needs(program):
    missing = not (shutil.which(program) or os.environ.get("CI"))
    return pytest.mark.skipif(missing, reason=f"needs {program}")


def assert_fits(*parts):
    """In Computer Modern, which is wide, on ACL's page, which is narrow."""
    start = (
        r"\documentclass[twocolumn,11pt]{article}\usepackage{booktabs,graphicx}"
        r"\setlength{\textwidth}{455pt}\setlength{\columnsep}{17pt}\begin{document}"
    )
    write("paper.tex", "\n".join([start, *(f"{p}\n\\clearpage" for p in parts), r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout, done.stdout


@needs("pdflatex")
def test_tables_fit_a_two_column_paper():
    def latex(**choices):
        return fslbench.table(RECORDS, format="latex", **choices)

    wide, narrow = latex(suite="reference"), latex(suite="reference", datasets=["mini-imagenet"])
    assert (wide.count(r"\begin{tabular}"), narrow.count(r"\begin{tabular}")) == (1, 1)
    assert r"\begin{table*}" in wide
    assert r"\begin{table}" in narrow
    assert r"\label{tab:reference}" in wide
    assert "resizebox" not in wide + narrow
    store_record("W" * 60, SCORES, label="M_" * 90, dataset="D" * 70, backbone="timm:" + "w_" * 30)
    store_record("b", SCORES, dataset="D" * 70, overrides={"x": 1}, partial=True, shots=5)
    assert_fits(
        wide,
        narrow,
        latex(suite="reference-ablation", columns=["cr", "ar"], baseline="logreg"),
        latex(suite="reference-methods"),
        latex(suite="reference-clip"),
        latex(suite="reference", datasets=["omniglot"], published=True),
        latex(suite="reference-deep", show=["worst", "times"]),
        fslbench.table(format="latex", caption="100% of {it} & more", latex_label="a}b"),
        fslbench.table(format="tabular", methods=["b"]),
    )


@needs("pdflatex")
def test_the_tutorial_ends_in_a_paper(cli, photos):
    page = (ROOT / "docs/paper.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", page, re.DOTALL):
        smaller = "episodes = 10\nqueries = 3\nprotocol = { image_size = 16 }\n"
        write(name, content.replace('datasets = ["glyphs"]', f"{smaller}datasets = '{photos}'"))
    for line in re.findall(r"^fslbench (.*)$", page, re.MULTILINE):
        command, _, file = line.replace(
            "--recipe smoke", f"{SMALL_FLAGS} --dataset {photos}"
        ).partition(" > ")
        reply = cli("", *shlex.split(command))
        assert reply.status == 0, reply.err
        if file:
            write(file, reply.out)
    main, ablation = Path("main.tex").read_text(), Path("ablation.tex").read_text()
    for words in ("tuned in 5 trials", "3 seeds", "Baselines", "Borrow (ours)"):
        assert words in main
    assert ablation.count(r"\checkmark{}") == ablation.count(r"$\times$") == 4
    assert_fits(main, ablation, r"\noindent\includegraphics[width=\columnwidth]{shots}")


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(30, 140))
def test_a_terminal_table_fits_and_keeps_every_number(width):
    for dataset in ("omniglot", "cub", "花の写真"):
        for shots in (1, 5):
            store_record("a", SCORES + shots, dataset=dataset, shots=shots, label="方法" * 9)
            store_record("b", SCORES - shots, dataset=dataset, shots=shots)
    text = fslbench.table(width=width, baseline="b")
    assert max(map(cell_len, text.splitlines())) <= width
    assert text.count(f"{SCORES.mean() - 5:.2f}") == 3


def test_rows_have_paper_names_and_the_caption_has_what_is_constant():
    store_record("d2gan", SCORES, options={"ar": True, "k": 3}, overrides={"k": 3})
    store_record("d2gan", SCORES, options={"ar": False, "k": 3}, overrides={"ar": False, "k": 3})
    store_record("svm", SCORES, overrides={"k": 3, "c": 9}, label="Strong SVM")

    def lines(**choices):
        body, caption = fslbench.table(format="markdown", **choices).split("\n\n")
        return [line.split(" | ")[:-1] for line in body.splitlines()[2:]], caption

    names, caption = lines(methods=["svm", "D²GAN"])
    assert names == [["| Strong SVM"], ["| D²GAN (ar=false)"], ["| D²GAN"]]
    assert "5-way, 600 episodes, backbone conv4, recipe fast, k=3." in caption
    assert lines(methods=["d2gan"], columns=["ar"])[0] == [["| D²GAN", "×"], ["| D²GAN", "✓"]]
    with pytest.raises(fslbench.UserError, match="Did you mean 'ar'"):
        lines(columns=["arr"])


def test_old_records_get_the_names_that_the_methods_have():
    registry = Registry()
    assert {
        name: registry.get("method", name).display_name for name in RELEASED_METHODS
    } == RELEASED_METHODS


def test_a_new_display_name_needs_no_new_run(photos):
    records = []
    for name in ("First", "Second"):
        write_plugin("mine.py", "nearest", body=f"    display_name = '{name}'")
        records.append(small_run("mine", photos, plugins=["mine.py"]))
    assert (records[0].id, records[0].created) == (records[1].id, records[1].created)
    assert "Second" in fslbench.table()


def test_backbones_and_pretrainings_are_axes():
    suite = (
        "methods = 'svm'\nbackbone = ['wide', 'default']\npretraining = ['cosine', 'supervised']"
    )
    titles = [each.title for each in fslbench.sweep(write("a.toml", suite), dry_run=True)]
    assert [("wide" in title, "cosine" in title) for title in titles] == [
        (1, 1),
        (1, 0),
        (0, 1),
        (0, 0),
    ]


def test_compare_takes_validation_runs_when_asked(cli):
    for on, gap in (("test", 1), ("val", 2)):
        store_record("a", SCORES + gap, on=on)
        store_record("b", SCORES, on=on)
    found = [json.loads(cli(f"compare a b --json {flag}").out) for flag in ("", "--on val")]
    assert [[round(each["difference"]) for each in side] for side in found] == [[1], [2]]


@pytest.fixture
def runs(photos):
    return [small_run(m, photos, shots=shots) for m in ("svm", "protonet") for shots in (1, 2)]


def test_figures_are_vectors_of_one_columns_width(runs, cli):
    def drawn(figure):
        assert cli(f"plot {figure} --output figure.svg").status == 0
        root = ElementTree.parse("figure.svg").getroot()
        assert root.get("width") == "234pt"
        return " ".join(root.itertext()), len(root.findall(".//{*}image"))

    assert all(name in drawn("shots")[0] for name in ("SVM", "ProtoNet"))
    assert "Training (s)" in drawn("cost --shots 1")[0]
    assert drawn("curves")[0].count("small, supervised") == 1
    text, images = drawn("classes protonet --shots 1")
    assert next(iter(runs[2].class_accuracies)) in text
    assert images == len(runs[2].missed) > 0
    assert "two numbers of --shots" in cli("plot shots --shots 1").err
    assert "Did you mean 'curves'" in cli("plot curve").err


HIDDEN = """<script>onload = () => document.body.textContent = "RESULT " + JSON.stringify({
  cells: document.querySelectorAll("td, th").length,
  hidden: [...document.querySelectorAll("td, th, img")]
    .filter(each => each.getBoundingClientRect().right > innerWidth - 15).length,
  broken: [...document.images].filter(each => !each.naturalWidth).length,
  width: innerWidth,
  figures: [...document.querySelectorAll("figcaption")].map(each => each.textContent),
})</script>"""


@needs("chromium")
def test_the_report_hides_nothing_in_a_browser(runs):
    for number in range(10):
        label = f"{'a_very_long_name' * 6}{number}"
        for dataset in ("cub", "omniglot") if number else [f"set{n}" for n in range(2)]:
            store_record("m", SCORES + number, label=label, dataset=dataset)
    page = fslbench.report().read_text(encoding="utf-8")
    url = write("page.html", page + HIDDEN).absolute().as_uri()
    flags = "--headless --no-sandbox --disable-background-networking --window-size=1280,900"
    command = ["chromium", *flags.split(), "--user-data-dir=profile", "--dump-dom", url]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    found = json.loads(re.search("RESULT ({.*})", shown)[1])
    assert (found["width"], found["hidden"], found["broken"]) == (1280, 0, 0)
    assert found["cells"] > 300
    assert found["figures"].count("Learning curves") == 1
