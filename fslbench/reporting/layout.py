"""What a table says, apart from how a format writes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from fslbench.reporting.published import PublishedRow
from fslbench.results.grouping import Column, Grid, Row
from fslbench.results.statistics import (
    LEVEL,
    Estimate,
    as_matrix,
    difference,
    estimate,
    holm,
    worst_share,
)
from fslbench.specs.spec import USUAL_PRETRAINING
from fslbench.support.errors import listed

EXTRAS = {"worst": "worst 5%", "times": "training, per episode"}
TRANSDUCTIVE, OUTSIDE_DATA, OTHER_PROTOCOL, OUTDATED = "†", "‡", "§", "¶"


@dataclass
class Score:
    """One row's result in one column."""

    row: Row
    column: Column
    accuracy: Estimate
    best: bool = False  # the best, or not significantly worse
    gap: Estimate | None = None  # against the baseline

    @property
    def seeds(self) -> list[int]:
        return sorted(record.seed for record in self.row.cells[self.column])

    @property
    def worst(self) -> float:
        return worst_share(as_matrix(self.row.scores(self.column)))

    @property
    def training_seconds(self) -> float:
        return fmean(record.seconds.get("training", 0) for record in self.row.cells[self.column])

    @property
    def episode_seconds(self) -> float:
        runs = self.row.cells[self.column]
        return fmean(record.seconds.get("episodes", 0) / record.episodes for record in runs)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    bold: bool = False


@dataclass
class Table:
    grid: Grid
    baseline: Row | None = None
    extras: Sequence[str] = ()
    published: Sequence[PublishedRow] = ()
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def scores(self) -> dict[Column, list[Score]]:
        columns: dict[Column, list[Score]] = {column: [] for column in self.grid.columns}
        for row in self.grid.rows:
            for column in row.cells:
                score = Score(row, column, estimate(as_matrix(row.scores(column))))
                if self.baseline and column in self.baseline.cells and row != self.baseline:
                    score.gap = difference(row.scores(column), self.baseline.scores(column))
                columns[column].append(score)
        for column, scores in columns.items():
            _mark_best(scores, column)
        return columns

    @cached_property
    def pretrainings(self) -> set[str]:
        return {row.pretraining for row in self.grid.rows if row.pretraining}

    @cached_property
    def leading(self) -> list[str]:
        """The headings of the columns that name a row."""
        return ["Method", "Backbone", *["Pretraining"] * (len(self.pretrainings) > 1), "Recipe"]

    @cached_property
    def headings(self) -> list[tuple[str, str]]:
        """For each column after the leading ones, its dataset's title and its own."""
        others = ["Δ"] * bool(self.baseline) + [EXTRAS[name] for name in self.extras]
        return [
            (self.grid.dataset_title(column), title)
            for column in self.grid.columns
            for title in (self.grid.shots_title(column), *others)
        ]

    @cached_property
    def body(self) -> list[list[Cell]]:
        width = len(self.headings) // len(self.grid.columns)
        lines = {row: [Cell()] * len(self.headings) for row in self.grid.rows}
        for position, scores in enumerate(self.scores.values()):
            for score in scores:
                lines[score.row][position * width : (position + 1) * width] = self._cells(score)
        body = [[*self._names(row), *lines[row]] for row in self.grid.rows]
        for row in self.published:
            line = self._names(row)
            for column in self.grid.columns:
                figure = row.figures.get(column)
                mark = f" {OTHER_PROTOCOL}" if figure and figure.differences else ""
                text = with_interval(figure.accuracy, figure.ci95) + mark if figure else ""
                line += [Cell(text), *[Cell()] * (width - 1)]
            body.append(line)
        return body

    @cached_property
    def notes(self) -> list[str]:
        rows: list[Row | PublishedRow] = [*self.grid.rows, *self.published]
        seeds = {len(runs) for row in self.grid.rows for runs in row.cells.values()}
        covers = "the choice of episodes, not training luck (one seed)"
        if max(seeds) > 1:
            covers = "the choice of episodes and, where a cell counts seeds, their spread"
        baseline = self.baseline and self.baseline.title
        notes = {
            f"Accuracy in percent. ± is a 95% interval that covers {covers}.": True,
            "Bold: the best, and all not significantly worse (paired, Holm-corrected).": True,
            f"Pretraining: {min(self.pretrainings, default='')}.": (
                len(self.pretrainings) == 1 and USUAL_PRETRAINING not in self.pretrainings
            ),
            f"Δ: the paired difference from {baseline}.": baseline,
            f"{TRANSDUCTIVE} Transductive: queries inform each other.": any(
                row.transductive for row in rows
            ),
            f"{OUTSIDE_DATA} Uses outside data, which may include the test classes.": any(
                row.outside_data for row in rows
            ),
            f"{OUTDATED} Made with older source code than the row's newest run.": any(
                row.outdated for row in self.grid.rows
            ),
            f"Supersedes {self.grid.superseded} record(s) made with older source code.": (
                self.grid.superseded
            ),
            retrained_note(self.grid): self.grid.retrained,
        }
        differences = {
            f"{OTHER_PROTOCOL} {row.source}, {column.dataset}: {figure.differences}.": None
            for row in self.published
            for column, figure in row.figures.items()
            if figure.differences
        }
        return [*(note for note, applies in notes.items() if applies), *differences, *self.remarks]

    def _names(self, row: Row | PublishedRow) -> list[Cell]:
        marks = TRANSDUCTIVE * row.transductive + OUTSIDE_DATA * row.outside_data
        names = {
            "Method": f"{row.title} {marks}".strip(),
            "Backbone": row.backbone,
            "Pretraining": (row.pretraining or "") if isinstance(row, Row) else "",
            "Recipe": row.recipe if isinstance(row, Row) else row.origin,
        }
        return [Cell(names[heading]) for heading in self.leading]

    def _cells(self, score: Score) -> list[Cell]:
        text = with_interval(score.accuracy.mean, score.accuracy.ci95)
        if len(score.seeds) > 1:
            text += f" ({len(score.seeds)} seeds)"
        if score.column in score.row.outdated:
            text += f" {OUTDATED}"
        cells = [Cell(text, score.best)]
        if self.baseline:
            gap = score.gap
            cells.append(Cell(with_interval(gap.mean, gap.ci95, "+") if gap else ""))
        for extra in self.extras:
            if extra == "worst":
                cells.append(Cell(f"{score.worst:.2f}"))
            else:
                times = f"{score.training_seconds:.0f} s, {1000 * score.episode_seconds:.2f} ms"
                cells.append(Cell(times))
        return cells


def with_interval(mean: float, ci95: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.2f}" if ci95 is None else f"{mean:{sign}.2f} ± {ci95:.2f}"


def retrained_note(grid: Grid) -> str:
    others = listed(
        (f"{run.method} {run.accuracy:.2f} (run {run.id})" for run in grid.retrained), 3
    )
    return (
        f"Some runs were trained twice, to other weights. The newest are shown, and not: {others}."
    )


def _mark_best(scores: list[Score], column: Column) -> None:
    leader, *others = sorted(scores, key=lambda score: -score.accuracy.mean)
    leader.best = True
    ahead = leader.row.scores(column)
    gaps = [difference(ahead, other.row.scores(column)) for other in others]
    # One episode allows no test, and then only a tie shares the lead.
    p_values = [float(gap.mean == 0) if gap.p_value is None else gap.p_value for gap in gaps]
    for other, p_value in zip(others, holm(p_values), strict=True):
        other.best = p_value >= LEVEL
