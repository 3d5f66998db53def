"""The plugin contract for figures, and `fslbench.plot`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fslbench.plugin.registry import Registry
from fslbench.results.grouping import arrange
from fslbench.results.places import Column
from fslbench.results.record import Record
from fslbench.results.selectors import select
from fslbench.results.store import ResultStore
from fslbench.support.console import printable
from fslbench.support.errors import UserError, blaming, listed
from fslbench.support.files import replacing

if TYPE_CHECKING:
    import matplotlib.figure

    from fslbench.runs.models import Model

FORMATS = ("png", "svg", "pdf")


class Figure:
    """A picture of some stored runs. A subclass gives its `name`, `methods` and `draw`."""

    name: ClassVar[str]
    methods: ClassVar[Sequence[str]]  # whose runs it can show

    def __init__(self, plugins: Iterable[Path | str] = ()) -> None:
        self._plugins = tuple(plugins)

    def draw(self, canvas: "matplotlib.figure.Figure", runs: Sequence[Record]) -> None:
        """Draw runs of one dataset, which are current and on the same classes."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(self, canvas, runs)")

    def model(self, run: Record) -> "Model":
        """A run's trained model, on the CPU."""
        from fslbench.runs.models import load_model

        return load_model(run, self._plugins, "cpu")


def plot(
    figure: str,
    *selectors: str,
    output: Path | str | None = None,
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
) -> Path:
    """Draw a figure of the selected runs, or of all that it can show. Returns the file."""
    import matplotlib.figure
    import matplotlib.text

    from fslbench.reporting.charts import chart_style

    path, plugins = Path(output or f"{figure}.png"), tuple(plugins)
    if (suffix := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise UserError(f"The output {path} must end in .png, .svg or .pdf.")
    drawing: Figure = Registry(plugins).get("figure", figure)(plugins)
    runs = _runs_for(drawing, ResultStore(results).records(), selectors)
    with chart_style(), blaming(f"The figure {figure}"), replacing(path) as draft:
        canvas = matplotlib.figure.Figure(dpi=150)
        drawing.draw(canvas, runs)
        for text in canvas.findobj(matplotlib.text.Text):
            text.set_text(printable(text.get_text(), lines=True))
        canvas.savefig(draft, format=suffix)
    return path


def _runs_for(drawing: Figure, records: list[Record], selectors: Sequence[str]) -> list[Record]:
    selected = {run.id for selector in selectors for run in select(records, selector)}
    chosen = [run for run in records if run.id in selected or not selectors]
    usable = [run for run in chosen if run.method in drawing.methods]
    if not usable or (selectors and len(usable) < len(chosen)):
        raise UserError(f"{drawing.name} draws stored runs of {' or '.join(drawing.methods)}.")
    grid = arrange([run for run in usable if run.on == "test"] or usable)
    if len(titles := {grid.dataset_title(column) for column in grid.columns}) > 1:
        raise UserError(
            f"These runs are on several datasets or protocols: {listed(sorted(titles), 3)}. "
            f"Choose one with a selector such as {usable[0].method}:dataset={usable[0].dataset}"
        )
    runs = [run for row in grid.rows for cell in row.cells.values() for run in cell]
    return sorted(runs, key=lambda run: (Column.of(run), run.seed))
