"""Paired comparison of two methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fslbench.results.grouping import Row, arrange
from fslbench.results.places import Column
from fslbench.results.pooling import Pool, backbones_differ, paired
from fslbench.results.record import Record
from fslbench.results.selectors import check_on, only_row, select
from fslbench.results.statistics import LEVEL, as_matrix
from fslbench.results.store import ResultStore
from fslbench.support.errors import UserError, counted


@dataclass(frozen=True)
class Comparison:
    """First minus second in one setting, in points of accuracy."""

    first: str
    second: str
    setting: str
    dataset: str
    ways: int | str
    shots: int | str
    difference: float
    ci95: float | None  # over the episodes, and any independent trainings
    ci95_data: float | None  # and over the images that the dataset happens to hold
    interval: str  # which of the two the p-value and the verdict use
    p_value: float | None
    wins: int  # episodes, after averaging over seeds
    losses: int
    ties: int
    seeds: tuple[int, int]  # independent trainings
    trials: tuple[int, int]  # of tuning
    same_backbone: bool | None  # None unless both start from a pretrained or frozen one
    verdict: str


def compare(
    first: str, second: str, results: Path | str = "results", *, on: str | None = None
) -> list[Comparison]:
    """Compare what two selectors name, in every setting that both have run.

    `on` is "test" or "val". Without it, validation classes count only if a side has nothing else.
    """
    return compare_among(ResultStore(results).records(), first, second, on)


def compare_among(
    records: Sequence[Record], first: str, second: str, on: str | None = None
) -> list[Comparison]:
    sides = [select(records, selector) for selector in (first, second)]
    check_on(on)
    chosen = [[run for run in side if run.on == (on or "test")] for side in sides]
    if on and not all(chosen):
        raise UserError(f"'{second if chosen[0] else first}' has no run with --on {on}.")
    sides = chosen if all(chosen) else sides
    firsts, seconds = (sorted({Column.of(record) for record in side}) for side in sides)
    # Failing a shared setting, equal episodes still pair: one side may have trained elsewhere.
    pairs = [(setting, setting) for setting in firsts if setting in seconds] or [
        (ours, theirs) for ours in firsts for theirs in seconds if ours.pairs_with(theirs)
    ]
    if not pairs:
        reason = _why_unpaired(firsts, seconds)
        raise UserError(f"'{first}' and '{second}' can't be paired: {reason}.")
    grids = [arrange(sides[0], sides[1]), arrange(sides[1], sides[0])]
    comparisons = []
    for pair in pairs:
        rows = [
            only_row([row for row in grid.rows if setting in row.cells], selector)
            for grid, setting, selector in zip(grids, pair, (first, second), strict=True)
        ]
        titles = dict.fromkeys(grid.title(each) for grid, each in zip(grids, pair, strict=True))
        comparisons.append(_compare_rows(rows[0], rows[1], pair, " against ".join(titles)))
    return comparisons


def _compare_rows(first: Row, second: Row, pair: tuple[Column, Column], title: str) -> Comparison:
    column, pools = pair[0], (first.pool(pair[0]), second.pool(pair[1]))
    ours, theirs = paired(*pools)
    measure = ours.minus(theirs)
    gap = measure.shown
    by_episode = (as_matrix(ours.scores).mean(0) - as_matrix(theirs.scores).mean(0)).round(9)
    backbones = [{run.backbone_id for run in pool.records} for pool in (ours, theirs)]
    same_title = first.title == second.title
    names = [row.full_title if same_title else row.title for row in (first, second)]
    if gap.p_value is None:
        finding = "One episode allows no verdict."
    elif gap.p_value < LEVEL:
        better, worse = names if gap.mean > 0 else reversed(names)
        finding = f"{better} is better than {worse}."
    else:
        finding = "No significant difference."
    remarks = {
        "They can't be paired on the same weights: their backbones differ, and the difference "
        "includes that.": backbones_differ(ours, theirs),
        "Only the runs on backbones that both have are used.": (ours, theirs) != pools,
        "The interval covers which images the data happens to hold.": measure.counts_images,
        "The interval covers only the choice of episodes, which is too little for small data: "
        "repeat both runs.": measure.own_data and not measure.counts_images,
    }
    said = [remark for remark, applies in remarks.items() if applies]
    return Comparison(
        first.full_title,
        second.full_title,
        title,
        column.dataset,
        column.ways,
        column.shots,
        gap.mean,
        **measure.intervals(),
        interval=measure.shown_interval,
        p_value=gap.p_value,
        wins=int((by_episode > 0).sum()),
        losses=int((by_episode < 0).sum()),
        ties=int((by_episode == 0).sum()),
        seeds=(len(ours.trainings), len(theirs.trainings)),
        trials=(first.trials, second.trials),
        same_backbone=None if "" in set.union(*backbones) else backbones[0] == backbones[1],
        verdict=" ".join([finding, _scope(ours, theirs), *said, *_caveats(first, second)]),
    )


def _scope(*pools: Pool) -> str:
    counts = " and ".join(pool.count for pool in pools)
    single = all(len(pool.trainings) == 1 for pool in pools)
    if all(pool.speaks_for_the_method for pool in pools):
        luck = "neither trains anything" if single else f"it counts the spread of {counts}"
        return f"This is about the methods: {luck}."
    repeats = any(len(pool.records) > len(pool.trainings) for pool in pools)
    return (
        f"With {'one training each' if single else counts}"
        f"{' (the other seeds changed nothing)' * repeats}, this is only about "
        f"these {'two ' * single}trained models: a verdict on the methods needs three independent "
        "trainings of each, backbones included (--seed)."
    )


def _caveats(first: Row, second: Row) -> list[str]:
    advantages = {
        "transductive": "is transductive",
        "outside_data": "uses outside data",
        "uses_validation": "tunes itself on validation images",
    }
    budgets = [counted(row.trials, "trial") if row.trials else "none" for row in (first, second)]
    unequal = f"Their tuning budgets differ ({' against '.join(budgets)}), which may be the cause."
    return [unequal] * (first.trials != second.trials) + [
        f"Only {row.title} {words}."
        for advantage, words in advantages.items()
        for row, other in ((first, second), (second, first))
        if getattr(row, advantage) and not getattr(other, advantage)
    ]


def _why_unpaired(firsts: Sequence[Column], seconds: Sequence[Column]) -> str:
    """The differences between the two settings that come closest."""
    candidates = [
        [(name, a, b) for name, a, b in zip(Column._fields, first, second, strict=True) if a != b]
        for first in firsts
        for second in seconds
    ]
    closest = min(candidates, key=len)
    causes = [f"{name} ({a} against {b})" for name, a, b in closest if not name.endswith("_id")]
    return f"their episodes differ in {', '.join(causes) or 'their images'}. Run both alike"
