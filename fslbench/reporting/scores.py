"""The numbers in a table: each row's result in each column, and which are the best."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

from fslbench.results.grouping import Grid, Row
from fslbench.results.places import Column
from fslbench.results.pooling import Measure, Pool
from fslbench.results.record import Record
from fslbench.results.statistics import LEVEL, Estimate, as_matrix, tukey, worst_share

# For bold: the leading rows against which the others are tested, and a factor on the runners-up's
# p-values that keeps the chance of a false finding near the level (benchmarks/coverage.py).
RIVALS, STRICTER = 3, 10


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

    def mean(self, of: Callable[[Record], float | None]) -> float | None:
        """Over the seeds, if every record has it."""
        values = [value for run in self.pool.records if (value := of(run)) is not None]
        return fmean(values) if len(values) == len(self.pool.records) else None

    @property
    def training_seconds(self) -> float:
        return fmean(run.seconds.get("training", 0) for run in self.pool.records)

    @property
    def episode_seconds(self) -> float:
        return fmean(run.seconds.get("episodes", 0) / run.episodes for run in self.pool.records)

    @property
    def class_accuracies(self) -> dict[str, float]:
        """Of the classes that every seed's record holds, from the worst up."""
        each = [run.class_accuracies for run in self.pool.records]
        names = [name for name in each[0] if all(name in other for other in each)]
        means = {name: fmean(other[name] for other in each) for name in names}
        return dict(sorted(means.items(), key=lambda item: item[1]))


class Extra(NamedTuple):
    """A column that `--show` adds."""

    key: str  # in CSV and JSON
    heading: str
    value: Callable[[Score], Any]
    text: Callable[[Any], str] = "{:.2f}".format


def _recorded(key: str, heading: str, text: Callable[[Any], str] = "{:.2f}".format) -> Extra:
    return Extra(key, heading, lambda score: score.mean(lambda run: getattr(run, key)), text)


def _worst_class(score: Score) -> str | None:
    return next((f"{name}: {value:.1f}" for name, value in score.class_accuracies.items()), None)


def _confusion(score: Score) -> str | None:
    shares: dict[str, float] = {}
    for each in (confusion for run in score.pool.records for confusion in run.confusions):
        pair = f"{each.label} → {each.taken_for}"
        shares[pair] = shares.get(pair, 0) + each.share
    return max(shares, key=shares.__getitem__, default=None)


EXTRAS = {
    "worst": [Extra("worst", "worst 5%", lambda score: worst_share(as_matrix(score.pool.scores)))],
    "times": [
        Extra("training_seconds", "training s", lambda s: s.training_seconds, "{:.0f}".format),
        Extra(
            "episode_seconds", "episode ms", lambda s: s.episode_seconds, lambda s: f"{1e3 * s:.2f}"
        ),
    ],
    "balanced": [_recorded("balanced_accuracy", "balanced")],
    "log-loss": [_recorded("log_loss", "log loss", "{:.3f}".format)],
    "calibration": [_recorded("calibration_error", "ECE")],
    "parameters": [_recorded("parameters", "params (M)", lambda count: f"{count / 1e6:.2f}")],
    "memory": [
        _recorded("peak_memory", "peak MB", "{:.0f}".format),
        _recorded("episode_memory", "episode MB", "{:.1f}".format),
    ],
    "classes": [Extra("worst_class", "worst class", _worst_class, str)],
    "confusions": [Extra("confusion", "most confused", _confusion, str)],
}


def scores_of(grid: Grid, baseline: Row | None = None) -> dict[Column, list[Score]]:
    columns: dict[Column, list[Score]] = {column: [] for column in grid.columns}
    for row in grid.rows:
        for column in row.cells:
            score = Score(row, column, row.pool(column))
            if baseline and column in baseline.cells and row != baseline:
                score.gap = score.pool.minus(baseline.pool(column))
            columns[column].append(score)
    for scores in columns.values():
        for each in {kind(score.row) for score in scores}:
            _mark_best([score for score in scores if kind(score.row) == each])
    return columns


def mean_ranks(scores: dict[Column, list[Score]]) -> dict[Row, float]:
    """Of the rows that have every column. Equal accuracies share their ranks."""
    means = [{s.row: round(s.accuracy.mean, 9) for s in each} for each in scores.values()]
    rows = [row for row in means[0] if all(row in column for column in means)]

    def rank(row: Row, column: dict[Row, float]) -> float:
        better = sum(column[other] > column[row] for other in rows)
        return better + (1 + sum(column[other] == column[row] for other in rows)) / 2

    return {row: fmean(rank(row, column) for column in means) for row in rows if rows[1:]}


def kind(row: Row) -> tuple[bool, bool]:
    """Rows compete only with those that have the same advantages."""
    return row.transductive, row.outside_data


def with_interval(mean: float, ci95: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.2f}" if ci95 is None else f"{mean:{sign}.2f} ± {ci95:.2f}"


def _mark_best(scores: list[Score]) -> None:
    """Drop the rows that are clearly worse than the leader, until none is.

    Each test allows for the number of rows that are left. With few seeds, a noisy leader is
    clearly better than hardly any row, so the runners-up may confirm its plain test.
    """
    ranked = sorted(scores, key=lambda score: -score.accuracy.mean)

    @cache
    def p_value(rival: int, row: int) -> float:
        gap = ranked[rival].pool.minus(ranked[row].pool).shown
        # One episode allows no test, and then only a tie shares the lead.
        return 1 if gap.mean <= 0 else gap.p_value or 0

    def is_beaten(row: int, left: list[int]) -> bool:
        if not row or p_value(0, row) >= LEVEL:
            return False
        others = (STRICTER * p_value(rival, row) for rival in left[1:RIVALS] if rival < row)
        # Lazily: the leader's test alone settles most rows.
        p_values = chain([p_value(0, row)], others)
        return any(each < LEVEL and tukey(each, len(left)) < LEVEL for each in p_values)

    left = list(range(len(ranked)))
    while len(kept := [row for row in left if not is_beaten(row, left)]) < len(left):
        left = kept
    for row in left:
        ranked[row].best = True
