"""The reference records that version 0.1.0 shipped must open in every later version."""

import json
import tarfile

import pytest

import fslbench
from fslbench.results.store import ResultStore
from samples import ROOT


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/records_format_1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_every_record_opens_whole(released, capsys):
    records = {record.id: record for record in ResultStore(released).records()}
    assert (len(records), capsys.readouterr().err) == (189, "")
    for stored in (json.loads(path.read_bytes()) for path in released.glob("*.json")):
        opened = records[stored["id"]].model_dump(mode="json", exclude_unset=True)
        assert opened.items() >= stored.items()
    pretrainings = {record.method: record.pretraining for record in records.values()}
    assert (pretrainings["d2gan"], pretrainings["protonet"]) == ("supervised", None)


def test_their_table_has_the_figures_that_were_published(released):
    table = fslbench.table(released, suite="reference", format="markdown")
    (protonet,) = (line for line in table.splitlines() if line.startswith("| ProtoNet"))
    for figure in ("98.45 ± 0.25", "59.31 ± 0.94", "75.84 ± 0.73", "45.89 ± 0.80", "64.89 ± 0.72"):
        assert figure in protonet


def test_they_know_their_backbones(released):
    def compare(first, second):
        return fslbench.compare(first, second, released)[0]

    data = "dataset=mini-imagenet,shots=1"
    ablation = compare(f"d2gan:{data},pretrain_seed=0,ar=true", f"logreg:{data},pretrain_seed=0")
    assert (ablation.seeds, ablation.same_backbone) == ((3, 1), True)
    assert compare(f"svm:{data},backbone=deep", f"svm:{data},backbone=small").same_backbone is False
