"""The docs say what the reference records hold. `python -m benchmarks.reference` rewrites them."""

import re
import tomllib
from xml.etree import ElementTree

import pytest

from benchmarks.reference.gains import FIGURE, gain_text, gains
from benchmarks.reference.pages import BLOCK, PAGES, TABLES, with_current_tables
from benchmarks.reference.records import RECORDS, ROOT, SHOTS
from fslbench.reporting.selection import Selection
from fslbench.results.store import ResultStore
from fslbench.suites.suite import SHIPPED, load_suite
from fslbench_d2gan.d2gan import PAPER

README = ["--dataset", "cifar100", "--dataset", "mini-imagenet"]


def test_the_pages_hold_the_tables_of_the_records():
    pages = [page.read_text(encoding="utf-8") for page in PAGES]
    assert {block["name"] for page in pages for block in BLOCK.finditer(page)} == set(TABLES)
    for page in pages:
        assert page == with_current_tables(page)


def test_the_readme_holds_the_output_of_the_command(cli):
    output = cli(f"table --results {RECORDS} --suite reference --format markdown", *README).out
    assert "ProtoNet" in output
    assert output in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_figure_holds_the_gains_of_the_records():
    labels = [text for text in ElementTree.parse(FIGURE).getroot().itertext() if "±" in text]
    assert labels == [gain_text(gain) for shots in SHOTS for gain in gains(shots).values()]


@pytest.mark.parametrize("name", [name for name in TABLES if name in SHIPPED])
def test_each_run_of_a_suite_has_one_record_on_the_complete_dataset(name):
    suite = load_suite(name)
    records = Selection(ResultStore(RECORDS).records(), suite=name).records
    assert len(records) == len(suite.requests)
    assert not any(record.partial or record.generated for record in records)


def test_the_suite_of_the_papers_second_stage_has_the_papers_settings():
    suite = tomllib.loads(SHIPPED["d2gan-paper-stage2"].read_text(encoding="utf-8"))
    assert suite["methods"][-1]["options"] == PAPER | {"noise": "none"}


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
