"""Accuracy against shots and against cost, and beside its interval."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from fslbench.figures.style import COLUMN_INCHES, HIGHLIGHTED, MUTED, fitted, look, panels
from fslbench.reporting.layout import Table
from fslbench.reporting.scores import Score
from fslbench.results.places import Column
from fslbench.support.errors import UserError

ACCURACY = "Accuracy (%)"


def shots(canvas: Figure, table: Table) -> None:
    """Accuracy against shots, with 95% intervals."""
    rows, counted = table.grid.rows, [c for c in table.grid.columns if isinstance(c.shots, int)]
    datasets = [list(run) for _, run in groupby(counted, table.grid.dataset_title)]
    if not (datasets := [each for each in datasets if len({column.shots for column in each}) > 1]):
        raise UserError("This figure needs runs with at least two numbers of --shots.")
    grid = panels(canvas, len(datasets), legend(table))
    for axes, columns in zip(grid[:, 0], datasets, strict=True):
        scores = [score for column in columns for score in table.scores[column]]
        for number, row in enumerate(rows):
            if own := [score for score in scores if score.row is row]:
                _draw(axes, [int(score.column.shots) for score in own], own, number)
        counts = sorted({int(column.shots) for column in columns})
        axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
        axes.set_xticks(counts, list(map(str, counts)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel="Shots", ylabel=ACCURACY, title=title(table, columns[0], shots=False))
        axes.autoscale_view()


def cost(canvas: Figure, table: Table) -> None:
    """Accuracy against the time of training and of an episode."""
    rows, names = table.grid.rows, legend(table)
    grid = panels(canvas, len(table.scores), names, columns=2)
    for (training, episode), (column, scores) in zip(grid, table.scores.items(), strict=True):
        for score in scores:
            _draw(training, [score.training_seconds], [score], rows.index(score.row))
            _draw(
                episode, [max(1000 * score.episode_seconds, 1e-3)], [score], rows.index(score.row)
            )
        episode.sharey(training)
        episode.tick_params(labelleft=False)
        training.set(xlabel="Training (s)", ylabel=ACCURACY)
        training.set_xlim(-0.05 * training.get_xlim()[1], None)
        training.set_title(title(table, column), loc="left")
        episode.set(xlabel="An episode (ms)", xscale="log")
        low, high = episode.get_xlim()
        episode.set_xlim(low / 1.5, high * 1.5)
        steps = (1, 2, 5) if high < 10 * low else (1,)
        episode.xaxis.set_major_locator(LogLocator(subs=steps, numticks=5))
        episode.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        episode.xaxis.set_minor_formatter(NullFormatter())


def intervals(canvas: Figure, table: Table, scores: Sequence[Score]) -> None:
    canvas.set_size_inches(2 * COLUMN_INCHES, 0.6 + 0.2 * len(scores))
    axes = canvas.subplots()
    for place, score in enumerate(scores):
        colour = HIGHLIGHTED if score.best else MUTED
        axes.errorbar(score.accuracy.mean, place, xerr=score.accuracy.ci95, fmt="o", color=colour)
    names = [fitted(table.row_names.legend(score.row), 55, lines=1) for score in scores]
    axes.set_yticks(range(len(scores)), names)
    axes.set(xlabel=f"{ACCURACY}, with its 95% interval", ylim=(len(scores) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)


def legend(table: Table) -> dict[int, str]:
    return dict(enumerate(map(table.row_names.legend, table.grid.rows)))


def title(table: Table, column: Column, shots: bool = True) -> str:
    names = table.column_names
    shared = [mark for mark in names.shared if mark in table.grid.dataset_marks(column)]
    return fitted(", ".join([names.top(column), *shared, *[names.own(column)] * shots]))


def _draw(axes: Axes, places: Sequence[float], scores: Sequence[Score], number: int) -> None:
    means, errors = [s.accuracy.mean for s in scores], [s.accuracy.ci95 or 0 for s in scores]
    axes.errorbar(places, means, errors, elinewidth=0.7, capsize=1.5, **look(number))
    axes.grid(axis="y", alpha=0.25, visible=True)
