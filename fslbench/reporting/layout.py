"""What a table's cells say, apart from how a format writes them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from string import ascii_lowercase
from typing import Any, NamedTuple

from fslbench.reporting.names import ColumnNames, RowNames, marks_of
from fslbench.reporting.published import PublishedRow
from fslbench.reporting.scores import Extra, Score, mean_ranks, scores_of, with_interval
from fslbench.results.grouping import Grid, Row
from fslbench.results.places import Column
from fslbench.results.selectors import settings_of
from fslbench.specs.values import spelled_value

OTHER_PROTOCOL, OUTDATED, TICK, CROSS = "§", "¶", "✓", "×"


class Cell(NamedTuple):
    text: str = ""
    bold: bool = False
    marks: str = ""  # which the caption explains

    def __str__(self) -> str:
        return f"{self.text} {self.marks}".strip()


class Strip(NamedTuple):
    """A column of the printed table."""

    top: str  # the heading that spans it and its neighbours; none for those that name the rows
    heading: str
    cells: list[Cell]


@dataclass(frozen=True)
class Block:
    """The columns that name the rows, and as many others as fit beside them."""

    leading: list[Strip]
    values: list[Strip]
    groups: list[str | None]  # of each row

    @property
    def strips(self) -> list[Strip]:
        return [*self.leading, *self.values]

    @property
    def spans(self) -> list[tuple[str, list[Strip]]]:
        return [(top, list(strips)) for top, strips in groupby(self.values, lambda s: s.top)]

    def widened[Width: (int, float)](
        self, widths: list[Width], measure: Callable[[str], Width], gap: Width, most: Width
    ) -> list[Width]:
        """The columns' widths, with room for the longest word of each spanning heading."""
        widths, end = list(widths), len(self.leading)
        for title, strips in self.spans:
            start, end = end, end + len(strips)
            others = sum(widths[start : end - 1]) + gap * (len(strips) - 1)
            word = min(most, max(map(measure, title.split(" "))))
            widths[end - 1] = max(widths[end - 1], word - others)
        return widths

    @property
    def sections(self) -> list[tuple[str | None, list[list[Cell]]]]:
        """Each group's rows, without those that are empty here."""
        rows = zip(self.groups, *(strip.cells for strip in self.strips), strict=True)
        filled = [row for row in rows if any(c.text for c in row[1 + len(self.leading) :])]
        runs = groupby(filled, lambda row: row[0])
        return [(name, [list(row[1:]) for row in run]) for name, run in runs]


@dataclass
class Table:
    grid: Grid
    baseline: Row | None = None
    extras: Sequence[Extra] = ()
    published: Sequence[PublishedRow] = ()
    options: Sequence[str] = ()  # which get a column each
    groups: Mapping[Row, str | None] = field(default_factory=dict)
    title: str = ""
    label: str = "tab:results"
    width: int | None = None  # in characters
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def scores(self) -> dict[Column, list[Score]]:
        return scores_of(self.grid, self.baseline)

    @cached_property
    def row_names(self) -> RowNames:
        return RowNames(self.grid.rows, self.options)

    @cached_property
    def column_names(self) -> ColumnNames:
        return ColumnNames(self.grid)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """What each measured row was run with. A choice that none differs in is not a column."""
        rows = self.grid.rows
        return {
            "Backbone": [row.backbone for row in rows],
            "Pretraining": [row.pretraining or "" for row in rows],
            "Recipe": [row.recipe for row in rows],
            "Trials": [str(row.trials) for row in rows],
        }

    @cached_property
    def constants(self) -> dict[str, str]:
        values = {heading: set(each) - {""} for heading, each in self.choices.items()}
        values["Backbone"] |= {row.backbone for row in self.published}
        return {heading: min(each, default="") for heading, each in values.items() if len(each) < 2}

    @cached_property
    def seed_marks(self) -> dict[str, str]:
        """A letter for each count of seeds, but none for the commonest."""
        counts = Counter(score.pool.count for each in self.scores.values() for score in each)
        return dict(zip(dict(counts.most_common()), ["", *ascii_lowercase], strict=False))

    @cached_property
    def mean_ranks(self) -> dict[Row, float]:
        """Where there are several targets. Accuracies on them are too unlike to be averaged."""
        grid = self.grid
        targets = {target for column in grid.columns for target in grid.datasets(column)[1:]}
        return mean_ranks(self.scores) if len(targets) > 1 else {}

    def blocks(self, fits: Callable[[Block], bool] = lambda block: True) -> list[Block]:
        """The table in pieces that fit. A dataset is divided only if it does not fit alone."""
        several = len(set(self.groups.values())) > 1
        groups = [self.groups.get(row) if several else None for row in self.grid.rows]
        groups += [f"Published: {row.source}" for row in self.published]
        leading = self._leading()

        def block(strips: list[Strip]) -> Block:
            return Block(leading, strips, groups)

        def pieces(columns: list[list[Strip]]) -> list[list[Strip]]:
            whole = [strip for strips in columns for strip in strips]
            if len(whole) == 1 or fits(block(whole)):
                return [whole]
            parts = [[each] for each in columns] if columns[1:] else [[[each]] for each in whole]
            return [piece for part in parts for piece in pieces(part)]

        packed: list[list[Strip]] = []
        for _, columns in groupby(
            [*map(self._strips, self.grid.columns), *self._ranks()], lambda each: each[0].top
        ):
            for piece in pieces(list(columns)):
                if packed and fits(block(packed[-1] + piece)):
                    packed[-1] += piece
                else:
                    packed.append(piece)
        return list(map(block, packed))

    def _leading(self) -> list[Strip]:
        rows, published = self.grid.rows, self.published
        names = [Cell(self.row_names.name(row), marks=marks_of(row)) for row in rows]
        names += [Cell(row.method, marks=marks_of(row)) for row in published]
        texts = {key: each for key, each in self.choices.items() if key not in self.constants}
        texts |= {key: [self._option(row, key) for row in rows] for key in self.options}
        strips = [Strip("", "Method", names)]
        for heading, each in texts.items():
            theirs = [row.backbone if heading == "Backbone" else "" for row in published]
            strips.append(Strip("", heading, [Cell(text) for text in (*each, *theirs)]))
        return strips

    def _option(self, row: Row, key: str) -> str:
        """Where a recipe or a search chose it for each column, every column's value."""
        cells = [map(settings_of, row.cells[c]) for c in self.grid.columns if c in row.cells]
        # Seeds that were tuned one by one may differ too.
        texts = [" or ".join({_shown(s[key]): 1 for s in cell if key in s}) for cell in cells]
        return " / ".join(texts) if len(set(texts)) > 1 else texts[0]

    def _strips(self, column: Column) -> list[Strip]:
        scores = {score.row: score for score in self.scores[column]}
        top, own = self.column_names.top(column), self.column_names.own(column)
        if self.extras:  # These may end up in another block than their accuracy.
            top, own = f"{top}, {own}", "accuracy"

        def strip(
            heading: str, cell: Callable[[Score], Cell], theirs: Sequence[Cell] = ()
        ) -> Strip:
            cells = [cell(scores[row]) if row in scores else Cell() for row in self.grid.rows]
            return Strip(top, heading, [*cells, *(theirs or [Cell()] * len(self.published))])

        def extra(each: Extra) -> Strip:
            def cell(score: Score) -> Cell:
                return Cell("" if (value := each.value(score)) is None else each.text(value))

            return strip(each.heading, cell)

        published = [_published(row, column) for row in self.published]
        gaps = [strip("Δ", _gap)] if self.baseline else []
        return [strip(own, self._accuracy, published), *gaps, *map(extra, self.extras)]

    def _ranks(self) -> list[list[Strip]]:
        ranks = self.mean_ranks
        texts = [f"{ranks[row]:.2f}" if row in ranks else "" for row in self.grid.rows]
        cells = [Cell(text) for text in texts + [""] * len(self.published)]
        return [[Strip("Mean", "rank", cells)]] if ranks else []

    def _accuracy(self, score: Score) -> Cell:
        marks = self.seed_marks[score.pool.count] + OUTDATED * (score.column in score.row.outdated)
        return Cell(with_interval(score.accuracy.mean, score.accuracy.ci95), score.best, marks)


def _gap(score: Score) -> Cell:
    return Cell(with_interval(score.gap.shown.mean, score.gap.shown.ci95, "+") if score.gap else "")


def _published(row: PublishedRow, column: Column) -> Cell:
    if (figure := row.figures.get(column)) is None:
        return Cell()
    marks = OTHER_PROTOCOL * bool(figure.differences)
    return Cell(with_interval(figure.accuracy, figure.ci95), marks=marks)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return TICK if value else CROSS
    return f"{value:g}" if isinstance(value, float) else spelled_value(value)
