"""`fslbench.plot`: one of the figures that suit any method, or one of a plugin's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fslbench.figures.accuracy import cost, shots
from fslbench.figures.base import Figure
from fslbench.figures.classes import classes
from fslbench.figures.curves import curves
from fslbench.figures.style import new_canvas, save
from fslbench.plugin.registry import Registry
from fslbench.reporting.layout import Table
from fslbench.reporting.selection import Selection
from fslbench.results.grouping import arrange
from fslbench.results.places import Column
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.support.errors import UserError, blaming, listed, unknown
from fslbench.support.files import replacing

FORMATS = ("png", "svg", "pdf")
GENERAL = {draw.__name__: draw for draw in (shots, classes, cost, curves)}


def plot(
    figure: str,
    *selectors: str,
    output: Path | str | None = None,
    datasets: Sequence[str] = (),
    shots: Sequence[int | str] = (),
    suite: Path | str | None = None,
    recipe: str | None = None,
    on: str | None = None,
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
) -> Path:
    """Draw a figure of the selected runs, or of all that it can show. Returns the file."""
    drawing = _of_a_plugin(figure, tuple(plugins))
    path = Path(output or f"{figure}.{'png' if drawing else 'pdf'}")
    if (suffix := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise UserError(f"The output {path} must end in .png, .svg or .pdf.")
    chosen = Selection(
        ResultStore(results).records(), selectors, datasets, shots, suite, recipe, on
    )
    with new_canvas() as canvas, blaming(f"The figure {figure}"):
        if drawing:
            runs = chosen.records if on else chosen.matches
            drawing.draw(canvas, _runs_for(drawing, runs, bool(selectors)))
        elif chosen.records:
            GENERAL[figure](canvas, Table(chosen.grid))
        else:
            raise UserError(" ".join([f"No matching runs in {results}.", *chosen.remarks]))
        with replacing(path) as draft, draft.open("wb") as file:
            save(canvas, file, suffix)
    return path


def _of_a_plugin(name: str, plugins: tuple[Path | str, ...]) -> Figure | None:
    if name in GENERAL and not plugins:
        return None  # Loading the installed plugins would take longer than drawing.
    registry = Registry(plugins)
    if registry.offers("figure", name):
        drawing: Figure = registry.get("figure", name)(plugins)
        return drawing
    if name not in GENERAL:
        raise unknown("figure", name, [*GENERAL, *registry.names("figure")])
    return None


def _runs_for(drawing: Figure, chosen: list[Record], by_name: bool) -> list[Record]:
    usable = [run for run in chosen if run.method in drawing.methods]
    if not usable or (by_name and len(usable) < len(chosen)):
        raise UserError(f"{drawing.name} draws stored runs of {' or '.join(drawing.methods)}.")
    grid = arrange([run for run in usable if run.on == "test"] or usable)
    if len(titles := {grid.dataset_title(column) for column in grid.columns}) > 1:
        raise UserError(
            f"These runs are on several datasets or protocols: {listed(sorted(titles), 3)}. "
            f"Choose one with a selector such as {usable[0].method}:dataset={usable[0].dataset}"
        )
    runs = [run for row in grid.rows for run in row.runs]
    return sorted(runs, key=lambda run: (Column.of(run), run.seed))
