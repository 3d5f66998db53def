"""What a table says, apart from how a format writes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from fslbench.reporting.published import PublishedRow
from fslbench.results.grouping import Grid, Row
from fslbench.results.places import Column
from fslbench.results.pooling import Measure, Pool, backbones_differ
from fslbench.results.statistics import LEVEL, Estimate, as_matrix, tukey, worst_share
from fslbench.specs.spec import USUAL_PRETRAINING
from fslbench.support.errors import listed

EXTRAS = {"worst": "worst 5%", "times": "training, per episode"}
TRANSDUCTIVE, OUTSIDE_DATA, OTHER_PROTOCOL, OUTDATED = "†", "‡", "§", "¶"


@dataclass
class Score:
    """One row's result in one column."""

    row: Row
    column: Column
    pool: Pool
    best: bool = False  # the best of its kind, or not significantly worse
    gap: Measure | None = None  # against the baseline

    @property
    def accuracy(self) -> Estimate:
        return self.pool.accuracy.shown

    @property
    def seeds(self) -> list[int]:
        return sorted(record.seed for record in self.row.cells[self.column])

    @property
    def worst(self) -> float:
        return worst_share(as_matrix(self.pool.scores))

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
                score = Score(row, column, row.pool(column))
                if self.baseline and column in self.baseline.cells and row != self.baseline:
                    score.gap = score.pool.minus(self.baseline.pool(column))
                columns[column].append(score)
        for scores in columns.values():
            for kind in {_kind(score.row) for score in scores}:
                _mark_best([score for score in scores if _kind(score.row) == kind])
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
        alike = " of its kind († and ‡ apart)" * (len(set(map(_kind, self.grid.rows))) > 1)
        baseline = self.baseline and self.baseline.title
        notes = {
            f"Bold: the best{alike}, and all not significantly worse (paired, Tukey).": True,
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
            "Some heads with one pretraining have different backbones, and can't be paired on the "
            "same weights.": any(map(_mixes_backbones, self.scores.values())),
        }
        differences = {
            f"{OTHER_PROTOCOL} {row.source}, {column.dataset}: {figure.differences}.": None
            for row in self.published
            for column, figure in row.figures.items()
            if figure.differences
        }
        applying = [note for note, applies in notes.items() if applies]
        return [
            *self._interval_notes(),
            *applying,
            *self.hidden_records,
            *differences,
            *self.remarks,
        ]

    @property
    def hidden_records(self) -> list[str]:
        superseded, retrained = self.grid.superseded, self.grid.retrained
        others = listed((f"{run.method} {run.accuracy:.2f} (run {run.id})" for run in retrained), 3)
        notes = {
            f"Supersedes {superseded} record(s) made with older source code.": superseded,
            f"Some runs were trained twice, to other weights. Not shown: {others}.": retrained,
        }
        return [note for note, applies in notes.items() if applies]

    def _interval_notes(self) -> list[str]:
        pools = [score.pool for scores in self.scores.values() for score in scores]
        luck = ", not training luck (one training)"
        if any(len(pool.trainings) > 1 for pool in pools):
            luck = " and, where a cell counts seeds, their spread"
        notes = [
            f"Accuracy in percent. ± is a 95% interval that covers the choice of episodes{luck}."
        ]
        own = [pool for pool in pools if pool.accuracy.own_data]
        if any(pool.accuracy.counts_images for pool in own):
            notes.append("On your own data, it also covers which images the data happens to hold.")
        if lacking := {pool.records[0].method for pool in own if not pool.accuracy.counts_images}:
            notes.append(
                f"Repeat the runs of {listed(sorted(lacking))}: ± ignores the luck of the images."
            )
        return notes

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
        if len(score.pool.trainings) > 1:
            text += f" ({score.pool.count})"
        if score.column in score.row.outdated:
            text += f" {OUTDATED}"
        cells = [Cell(text, score.best)]
        if self.baseline:
            gap = score.gap.shown if score.gap else None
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


def _kind(row: Row) -> tuple[bool, bool]:
    """Rows compete only with those that have the same advantages."""
    return row.transductive, row.outside_data


def _mixes_backbones(scores: list[Score]) -> bool:
    firsts: dict[str, Pool] = {}
    for score in scores:
        run = score.pool.records[0]
        options = {key: value for key, value in run.options.items() if key.startswith("pretrain_")}
        options.pop("pretrain_seed", None)
        alike = repr((run.pretraining, run.backbone, run.image_size, run.protocol, options))
        if backbones_differ(firsts.setdefault(alike, score.pool), score.pool):
            return True
    return False


def _mark_best(scores: list[Score]) -> None:
    """The leader is picked from the same data, so each test allows for the number of rows."""
    leader, *others = sorted(scores, key=lambda score: -score.accuracy.mean)
    leader.best = True
    for other in others:
        gap = leader.pool.minus(other.pool).shown
        # One episode allows no test, and then only a tie shares the lead.
        unclear = gap.p_value is not None and tukey(gap.p_value, len(scores)) >= LEVEL
        other.best = gap.mean <= 0 or unclear
