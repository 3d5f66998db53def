"""The manual's tables, each of which stands between `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import fslbench
from benchmarks.reference.api_pages import FOR_METHODS, FOR_PARTS, FOR_USERS, api
from benchmarks.reference.method_page import by_family
from benchmarks.reference.published import beside_published
from benchmarks.reference.records import (
    CIFAR,
    METAGAN_MAML,
    METAGAN_RN,
    MINI,
    OMNIGLOT,
    RECORDS,
    ROOT,
)

PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
BLOCK = re.compile(r"(?P<start><!-- table: (?P<name>\S+) -->).*?(?P<end><!-- end -->)", re.DOTALL)

HEADLINE = ["protonet", METAGAN_MAML, METAGAN_RN, "svm", "logreg", "d2gan"]
# The arguments of `fslbench.table`.
RESULTS: dict[str, dict[str, Any]] = {
    "headline": {"suite": "reference", "datasets": [CIFAR], "methods": HEADLINE, "caption": ""},
    "main": {"suite": "reference"},
    "cross-domain": {"suite": "reference-cross-domain"},
    "heads": {"suite": "reference-features", "datasets": [CIFAR, MINI], "baseline": "logreg"},
    "omniglot-heads": {"suite": "reference-features", "datasets": [OMNIGLOT], "baseline": "logreg"},
    "ablation": {"suite": "reference-ablation", "baseline": "logreg"},
    "on-clip": {"suite": "reference-on-clip", "baseline": "logreg"},
    "on-dinov2": {"suite": "reference-on-dinov2", "baseline": "logreg"},
    "paper-stage2": {"suite": "d2gan-paper-stage2", "baseline": "logreg"},
    "trained": {"suite": "reference-methods"},
    "on-pretrainings": {"suite": "reference-pretrainings"},
    "transductive": {"suite": "reference-transductive"},
    "eurosat": {"suite": "reference-clip", "datasets": ["eurosat"]},
    "caltech101": {"suite": "reference-clip", "datasets": ["caltech101"]},
    "deep": {"suite": "reference-deep", "baseline": "logreg"},
    "wide": {"suite": "reference-wide", "baseline": "logreg"},
    "semi-supervised": {"suite": "reference-semi-supervised"},
    "semi-supervised-mini": {"suite": "reference-semi-supervised-mini"},
    "protonet-paper": {"suite": "reference-protonet-paper"},
}
TABLES: dict[str, Callable[[], str]] = {
    **{
        name: partial(fslbench.table, RECORDS, format="markdown", **arguments)
        for name, arguments in RESULTS.items()
    },
    "published": beside_published,
    "methods": partial(by_family, "method"),
    "pretrainings": partial(by_family, "pretraining"),
    "api": partial(api, FOR_USERS),
    "api-methods": partial(api, FOR_METHODS),
    "api-parts": partial(api, FOR_PARTS),
}


def with_current_tables(page: str) -> str:
    return BLOCK.sub(
        lambda block: "\n\n".join([block["start"], TABLES[block["name"]]().strip(), block["end"]]),
        page,
    )
