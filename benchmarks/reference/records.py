"""The reference records, by the suite that asks for them."""

from functools import cache
from pathlib import Path

from fslbench.reporting.selection import Selection
from fslbench.results.record import Record
from fslbench.results.store import ResultStore

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "results/reference"
SHOTS = (1, 5)
MAIN_DATASETS = OMNIGLOT, CIFAR, MINI = "omniglot", "cifar100", "mini-imagenet"
METAGAN_MAML, MAML = "metagan-maml:generator=true", "metagan-maml:generator=false"
METAGAN_RN, RN = "metagan-rn:generator=true", "metagan-rn:generator=false"


@cache
def runs_of(suite: str, dataset: str) -> list[Record]:
    return Selection(_stored(), datasets=[dataset], suite=suite).records


@cache
def _stored() -> list[Record]:
    return ResultStore(RECORDS).records()
