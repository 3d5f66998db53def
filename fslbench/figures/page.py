"""`fslbench.report`: one self-contained HTML file."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from fslbench.figures.accuracy import cost, intervals, shots
from fslbench.figures.classes import draw_classes
from fslbench.figures.curves import curves
from fslbench.figures.style import new_canvas, save
from fslbench.reporting.caption import caption, notes
from fslbench.reporting.layout import Block, Table
from fslbench.reporting.scores import EXTRAS, Score, with_interval
from fslbench.reporting.selection import Selection
from fslbench.results.grouping import Grid
from fslbench.results.places import Column
from fslbench.results.statistics import LEVEL, holm
from fslbench.results.store import ResultStore
from fslbench.specs.values import spelled
from fslbench.support.console import printable
from fslbench.support.errors import UserError
from fslbench.support.files import replacing

MOST_ROWS_IN_A_CHART, COLUMNS_OF_A_MATRIX = 25, 8
CHARACTERS_ACROSS, LONGEST_CELL = 135, 32  # Longer cells wrap.


def report(
    results: Path | str = "results",
    output: Path | str = "report.html",
    *,
    suite: Path | str | None = None,
) -> Path:
    """Write the table, the figures, further measures, paired differences and provenance."""
    records = ResultStore(results).records()
    test = Selection(records, suite=suite, on="test")
    if not test.matches:
        raise UserError(f"No runs are stored in {results}. Start with `fslbench run`.")
    selections = [test, Selection(records, suite=suite, on="val")] if test.remarks else [test]
    tables = [Table(each.grid, groups=each.groups) for each in selections if each.records]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fslbench.figures", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["spelled"] = spelled
    page = environment.get_template("report.html.jinja").render(
        tables=tables,
        records=sorted(test.matches, key=lambda run: (run.method, run.dataset, str(run.shots))),
        fits=_fits,
        caption=lambda table: " ".join(caption(table) + notes(table)),
        figures=_figures,
        measures=_measures,
        ranked=_ranked,
        matrix=_matrix,
        columns_of_a_matrix=COLUMNS_OF_A_MATRIX,
        interval_chart=lambda table, scores: _image(intervals, table, scores),
        with_interval=with_interval,
    )
    with replacing(Path(output)) as draft:
        draft.write_text(printable(page, lines=True), encoding="utf-8")
    return Path(output)


def _fits(block: Block) -> bool:
    lengths = (max(len(str(cell)) for cell in (s.heading, *s.cells)) for s in block.strips)
    return sum(min(length, LONGEST_CELL) + 3 for length in lengths) <= CHARACTERS_ACROSS


def _figures(table: Table) -> Iterator[tuple[str, str]]:
    """Each dataset's, with what they show."""
    for dataset in dict.fromkeys(column.dataset for column in table.grid.columns):
        columns = [column for column in table.grid.columns if column.dataset == dataset]
        whole, first = _part(table, columns), _part(table, columns[:1])
        best = _ranked(first.scores[columns[0]])[:1]
        images = {
            "Accuracy against shots": _image(shots, whole),
            "Accuracy against cost": _image(cost, first),
            "Accuracy by class": _image(draw_classes, first, best),
            "Learning curves": _image(curves, whole),
        }
        yield from ((title, image) for title, image in images.items() if image)


def _part(table: Table, columns: list[Column]) -> Table:
    """Some columns, with their best rows."""
    kept = {score.row for column in columns for score in _ranked(table.scores[column])}
    rows = [
        replace(row, cells={column: row.cells[column] for column in columns if column in row.cells})
        for row in table.grid.rows
        if row in kept
    ]
    return Table(Grid(rows, columns, 0, []))


def _measures(table: Table, column: Column) -> Table:
    """Those that the records hold."""
    extras = (extra for each in EXTRAS.values() for extra in each)
    scores = table.scores[column]
    known = [each for each in extras if any(each.value(score) is not None for score in scores)]
    return replace(_part(table, [column]), extras=known)


def _ranked(scores: list[Score]) -> list[Score]:
    return sorted(scores, key=lambda score: -score.accuracy.mean)[:MOST_ROWS_IN_A_CHART]


def _matrix(scores: list[Score]) -> list[list[tuple[str, str]]]:
    """Row minus column as text, and "better" or "worse" where that is significant."""
    pairs = [(row, other) for row in range(len(scores)) for other in range(row)]
    gaps = [scores[row].pool.minus(scores[other].pool).shown for row, other in pairs]
    p_values = holm([1 if gap.p_value is None else gap.p_value for gap in gaps])
    cells = [[("", "")] * len(scores) for _ in scores]
    for (row, other), gap, p_value in zip(pairs, gaps, p_values, strict=True):
        for first, second, mean in ((row, other, gap.mean), (other, row, -gap.mean)):
            style = "" if p_value >= LEVEL else "better" if mean > 0 else "worse"
            cells[first][second] = with_interval(mean + 0.0, gap.ci95, "+"), style
    return cells


def _image(draw: Callable[..., None], *arguments: Any) -> str | None:
    """As a data URL, or None if these runs allow no such figure."""
    output = io.BytesIO()
    with new_canvas() as canvas:
        try:
            draw(canvas, *arguments)
        except UserError:
            return None
        save(canvas, output, "svg")
    return "data:image/svg+xml;base64," + b64encode(output.getvalue()).decode()
