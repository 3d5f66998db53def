"""`fslbench.table`: the stored runs as a table in the papers' style."""

from collections.abc import Sequence
from pathlib import Path

from fslbench.reporting.caption import notes
from fslbench.reporting.formats import FORMATS
from fslbench.reporting.layout import Table
from fslbench.reporting.published import published_rows
from fslbench.reporting.scores import EXTRAS
from fslbench.reporting.selection import Selection
from fslbench.results.grouping import Grid, Row
from fslbench.results.record import Record
from fslbench.results.selectors import only_row, select, settings_of
from fslbench.results.store import ResultStore
from fslbench.support.console import say
from fslbench.support.errors import UserError, unknown


def table(
    results: Path | str = "results",
    *,
    format: str = "text",
    methods: Sequence[str] = (),
    datasets: Sequence[str] = (),
    shots: Sequence[int | str] = (),
    suite: Path | str | None = None,
    recipe: str | None = None,
    on: str | None = None,
    columns: Sequence[str] = (),
    baseline: str | None = None,
    show: Sequence[str] = (),
    published: bool = False,
    caption: str | None = None,
    latex_label: str | None = None,
    width: int | None = None,
) -> str:
    """Write the stored runs as a table: a row for each method, and a column for each setting.

    `methods` and `baseline` are selectors. `columns` are options to show, and `show` adds measures.
    """
    show, columns = _names(show), _names(columns)
    for kind, names, known in (("format", [format], FORMATS), ("value of --show", show, EXTRAS)):
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    chosen = Selection(ResultStore(results).records(), methods, datasets, shots, suite, recipe, on)
    if not chosen.records:
        remarks = chosen.remarks or ["Try `fslbench run`."]
        say(" ".join([f"No matching runs in {results}.", *remarks]))
        return "[]" if format == "json" else ""
    options = {key for record in chosen.records for key in settings_of(record)} if columns else ()
    for name in columns:
        if name not in options:
            raise unknown("option among these runs", name, options)
    grid = chosen.grid
    subject = chosen.suite.path.stem if chosen.suite else "-".join(chosen.datasets)
    content = Table(
        grid,
        _baseline_row(grid, chosen.records, baseline) if baseline else None,
        [extra for name in show for extra in EXTRAS[name]],
        published_rows(grid) if published else (),
        columns,
        chosen.groups,
        title=(chosen.suite.title if chosen.suite else "") if caption is None else caption,
        label=latex_label or "-".join([f"tab:{subject}", *columns]),
        width=width,
        remarks=chosen.remarks,
    )
    for note in notes(content) if format in ("csv", "json") else ():
        say(note)
    return FORMATS[format](content)


def _names(given: Sequence[str]) -> list[str]:
    """Each may be several, between commas."""
    texts = [given] if isinstance(given, str) else given
    return list({name.strip(): 1 for text in texts for name in text.split(",") if name.strip()})


def _baseline_row(grid: Grid, records: list[Record], selector: str) -> Row:
    chosen = set(map(id, select(records, selector)))
    if not (rows := [row for row in grid.rows if chosen & set(map(id, row.runs))]):
        raise UserError(f"The baseline '{selector}' is superseded by a newer run.")
    return only_row(rows, selector)
