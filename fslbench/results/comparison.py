"""Paired comparison of two methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fslbench.results.grouping import Column, Row, arrange
from fslbench.results.record import Record
from fslbench.results.selectors import only_row, select
from fslbench.results.statistics import LEVEL, as_matrix, difference
from fslbench.results.store import ResultStore
from fslbench.support.errors import UserError

SEEDS_FOR_A_VERDICT_ON_METHODS = 3


@dataclass(frozen=True)
class Comparison:
    """First minus second in one setting, in points of accuracy."""

    first: str
    second: str
    setting: str
    dataset: str
    ways: int
    shots: int
    difference: float
    ci95: float | None
    p_value: float | None
    wins: int  # episodes, after averaging over seeds
    losses: int
    ties: int
    seeds: tuple[int, int]
    verdict: str


def compare(first: str, second: str, results: Path | str = "results") -> list[Comparison]:
    """Compare what two selectors name, in every setting that both have run."""
    return compare_among(ResultStore(results).records(), first, second)


def compare_among(records: Sequence[Record], first: str, second: str) -> list[Comparison]:
    sides = [select(records, selector) for selector in (first, second)]
    firsts, seconds = (sorted({Column.of(record) for record in side}) for side in sides)
    # Failing a shared setting, equal episodes still pair: one side may have trained elsewhere.
    pairs = [(setting, setting) for setting in firsts if setting in seconds] or [
        (ours, theirs) for ours in firsts for theirs in seconds if ours.pairs_with(theirs)
    ]
    if not pairs:
        reason = _why_unpaired(firsts, seconds)
        raise UserError(f"'{first}' and '{second}' can't be paired: {reason}.")
    grids = [arrange(side) for side in sides]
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
    setting, ours, theirs = pair[0], first.scores(pair[0]), second.scores(pair[1])
    gap = difference(ours, theirs)
    by_episode = (as_matrix(ours).mean(0) - as_matrix(theirs).mean(0)).round(9)
    same_title = first.title == second.title
    names = [row.full_title if same_title else row.title for row in (first, second)]
    if gap.p_value is None:
        finding = "One episode allows no verdict."
    elif gap.p_value < LEVEL:
        better, worse = names if gap.mean > 0 else reversed(names)
        finding = f"{better} is better than {worse}."
    else:
        finding = "No significant difference."
    return Comparison(
        first.full_title,
        second.full_title,
        title,
        setting.dataset,
        setting.ways,
        setting.shots,
        gap.mean,
        gap.ci95,
        gap.p_value,
        wins=int((by_episode > 0).sum()),
        losses=int((by_episode < 0).sum()),
        ties=int((by_episode == 0).sum()),
        seeds=(len(ours), len(theirs)),
        verdict=" ".join([finding, _scope(len(ours), len(theirs)), *_caveats(first, second)]),
    )


def _scope(*seeds: int) -> str:
    if min(seeds) >= SEEDS_FOR_A_VERDICT_ON_METHODS:
        return (
            f"This is about the methods: it counts the spread of {seeds[0]} and {seeds[1]} seeds."
        )
    models = "these two trained models" if max(seeds) == 1 else "these trained models"
    count = "one seed each" if max(seeds) == 1 else f"{seeds[0]} and {seeds[1]} seeds"
    return (
        f"With {count}, this is only about {models}: "
        "a verdict on the methods needs three seeds or more of each (--seed)."
    )


def _caveats(first: Row, second: Row) -> list[str]:
    advantages = {"transductive": "is transductive", "outside_data": "uses outside data"}
    return [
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
