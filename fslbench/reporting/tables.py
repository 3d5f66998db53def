"""`fslbench.table`: the stored runs as a table in the papers' style."""

from collections.abc import Sequence
from pathlib import Path

from fslbench.reporting.formats import FORMATS
from fslbench.reporting.layout import EXTRAS, Table
from fslbench.reporting.published import published_rows
from fslbench.results.grouping import Grid, Row, arrange
from fslbench.results.record import Record
from fslbench.results.selectors import of_dataset, only_row, select
from fslbench.results.store import ResultStore
from fslbench.support.console import say
from fslbench.support.errors import UserError, unknown


def table(
    results: Path | str = "results",
    *,
    format: str = "text",
    datasets: Sequence[str] = (),
    suite: Path | str | None = None,
    recipe: str | None = None,
    on: str | None = None,
    baseline: str | None = None,
    show: Sequence[str] = (),
    published: bool = False,
) -> str:
    """A row for each method, backbone and recipe; a column for each dataset and shot count.

    `baseline` is a selector to show differences from. `show` adds "worst" or "times".
    """
    for kind, names, known in (("format", [format], FORMATS), ("column", show, EXTRAS)):
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    records = _filtered(ResultStore(results).records(), datasets, suite, recipe)
    on = on or ("val" if suite and records and all(r.on == "val" for r in records) else "test")
    if on not in ("test", "val"):
        raise unknown("value of --on", on, ("test", "val"))
    shown = [record for record in records if record.on == on]
    remarks = []
    if on == "test" and len(shown) < len(records):
        remarks = [f"{len(records) - len(shown)} run(s) on validation classes: see --on val."]
    if not shown:
        say(" ".join([f"No matching runs in {results}.", *(remarks or ["Try `fslbench run`."])]))
        return "[]" if format == "json" else ""
    grid = arrange(shown)
    control = _baseline_row(grid, shown, baseline) if baseline else None
    content = Table(grid, control, show, published_rows(grid) if published else (), remarks)
    for note in content.hidden_records if format in ("csv", "json") else ():
        say(note)
    return FORMATS[format](content)


def _filtered(
    records: list[Record], datasets: Sequence[str], suite: Path | str | None, recipe: str | None
) -> list[Record]:
    if suite:
        from fslbench.suites.suite import load_suite

        records = load_suite(suite, recipe).select(records)
    elif recipe:
        records = [record for record in records if record.recipe == recipe]
    wanted = set()
    for name in datasets:
        if not (matches := of_dataset(records, name)):
            known = {run.location.path if run.location else run.dataset for run in records}
            raise unknown("dataset among the stored runs", name, known)
        wanted |= set(map(id, matches))
    return [record for record in records if not datasets or id(record) in wanted]


def _baseline_row(grid: Grid, records: list[Record], selector: str) -> Row:
    chosen = set(map(id, select(records, selector)))
    rows = [
        row
        for row in grid.rows
        if any(id(record) in chosen for runs in row.cells.values() for record in runs)
    ]
    if not rows:
        raise UserError(f"The baseline '{selector}' is superseded by a newer run.")
    return only_row(rows, selector)
