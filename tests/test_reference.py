"""The docs say what the reference records hold. `python -m benchmarks.reference` rewrites them."""

import json
import re
import tomllib
from collections import Counter
from xml.etree import ElementTree

import pytest

import fslbench
from benchmarks.reference.api_pages import FOR_METHODS, FOR_PARTS, FOR_USERS, RETURNED
from benchmarks.reference.gains import FIGURE, gain_text, gains
from benchmarks.reference.pages import BLOCK, PAGES, RESULTS, TABLES, with_current_tables
from benchmarks.reference.records import SHOTS, runs_of
from fslbench.suites.suite import SHIPPED, load_suite
from fslbench_d2gan.d2gan import PAPER
from samples import SMALL_FLAGS, write


def test_the_pages_hold_the_tables_of_the_records():
    pages = [page.read_text(encoding="utf-8") for page in PAGES]
    assert {block["name"] for page in pages for block in BLOCK.finditer(page)} == set(TABLES)
    for page in pages:
        assert page == with_current_tables(page)


def test_the_api_reference_has_every_public_name():
    sections = (*FOR_USERS.values(), *FOR_METHODS.values(), *FOR_PARTS.values())
    assert sorted(" ".join(sections).split()) == sorted([*fslbench.__all__, *RETURNED])


def test_the_readmes_method_can_be_compared(cli, photos):
    page = PAGES[0].read_text(encoding="utf-8")
    write("mine.py", re.search(r"# mine.py\n(.*?)```", page, re.DOTALL)[1])
    commands = re.search(r"```sh\n(fslbench run --method mine.*?)```", page, re.DOTALL)[1]
    for command in commands.splitlines():
        reply = cli(command.removeprefix("fslbench").replace("cifar100", f"{photos} {SMALL_FLAGS}"))
        assert reply.status == 0, reply.err
    assert re.search(r"mine .* minus logreg", reply.out)


def test_the_figure_holds_the_gains_of_the_records():
    labels = [text for text in ElementTree.parse(FIGURE).getroot().itertext() if "±" in text]
    assert labels == [gain_text(gain) for shots in SHOTS for gain in gains(shots).values()]


@pytest.mark.parametrize("name", RESULTS)
def test_each_run_of_a_table_has_one_record_on_the_complete_dataset(name):
    suite = RESULTS[name]["suite"]
    requested = Counter(
        request.dataset
        for request in load_suite(suite).requests
        if (request.method, request.shots) != ("logreg", 0)  # which is skipped
    )
    for dataset in RESULTS[name].get("datasets", requested):
        records = runs_of(suite, dataset)
        assert len(records) == requested[dataset]
        assert not any(record.partial or record.generated for record in records)


@pytest.mark.parametrize("name", ["main", "cross-domain", "heads", "omniglot-heads", "ablation"])
def test_the_main_methods_have_three_independent_trainings(name):
    cells = json.loads(TABLES[name](format="json"))
    assert {cell["trainings"] for cell in cells} == {3}


def test_the_suite_of_the_papers_second_stage_has_the_papers_settings():
    suite = tomllib.loads(SHIPPED["d2gan-paper-stage2"].read_text(encoding="utf-8"))
    assert suite["methods"][-1]["options"] == PAPER | {"noise": "none"}


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [*PAGES, PAGES[0].with_name("CHANGELOG.md")], ids=lambda p: p.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
