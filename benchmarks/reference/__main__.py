"""Rewrite the manual's tables and figures: `python -m benchmarks.reference`."""

import fslbench
from benchmarks.reference.gains import draw_gains
from benchmarks.reference.pages import HEADLINE, PAGES, with_current_tables
from benchmarks.reference.records import CIFAR, RECORDS, ROOT

for page in PAGES:
    page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
draw_gains()
fslbench.plot(
    "cost",
    *HEADLINE,
    suite="reference",
    datasets=[CIFAR],
    shots=[1],
    results=RECORDS,
    output=ROOT / "docs/cost.svg",
)
fslbench.plot("shots", suite="reference-clip", results=RECORDS, output=ROOT / "docs/clip.svg")
