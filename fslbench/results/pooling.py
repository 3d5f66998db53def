"""Pools the records of a table's cell. Only seeds that changed something count as evidence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fslbench.results import statistics
from fslbench.results.record import Record
from fslbench.results.statistics import Estimate, Scores

TRAININGS_FOR_A_VERDICT_ON_METHODS = 3


@dataclass(frozen=True)
class Measure:
    """A score or a difference, with both of its intervals."""

    over_episodes: Estimate
    over_images: Estimate | None  # None for records that hold no influences
    own_data: bool

    @property
    def counts_images(self) -> bool:
        return self.own_data and self.over_images is not None

    @property
    def shown(self) -> Estimate:
        """Named datasets keep the papers' interval. A user's own data gets the true one."""
        return self.over_images if self.own_data and self.over_images else self.over_episodes

    @property
    def shown_interval(self) -> str:
        return "ci95_data" if self.counts_images else "ci95"

    def intervals(self, prefix: str = "") -> dict[str, float | None]:
        of_data = self.over_images.ci95 if self.over_images else None
        return {f"{prefix}ci95": self.over_episodes.ci95, f"{prefix}ci95_data": of_data}


@dataclass(frozen=True)
class Pool:
    """Runs that differ only in their seed."""

    records: Sequence[Record]

    @cached_property
    def backbones(self) -> set[str]:
        """Those that were pretrained here."""
        return {run.backbone_id for run in self.records if run.pretraining and run.backbone_id}

    @cached_property
    def trainings(self) -> dict[str, list[Record]]:
        """The runs by backbone, or else by seed. A run that only repeats another is left out."""
        distinct = {(run.training_id, *run.episode_accuracies): run for run in self.records[::-1]}
        groups = defaultdict(list)
        for run in distinct.values():
            groups[run.backbone_id if len(self.backbones) > 1 else str(run.seed)].append(run)
        return groups

    @property
    def speaks_for_the_method(self) -> bool:
        """Whether training luck is counted, or plays no part."""
        first = self.records[0]
        if not (first.stages or first.pretraining) and (first.frozen or first.backbone == "none"):
            return True
        enough = len(self.trainings) >= TRAININGS_FOR_A_VERDICT_ON_METHODS
        return enough and len(self.backbones) != 1

    @property
    def count(self) -> str:
        """The evidence, in words."""
        number = len(self.trainings)
        on_one = " on one backbone" if number > 1 and len(self.backbones) == 1 else ""
        return f"{number} seed{'s' * (number > 1)}{on_one}"

    @cached_property
    def scores(self) -> Scores:
        return {
            key: np.mean([run.episode_accuracies for run in runs], axis=0).tolist()
            if len(runs) > 1
            else runs[0].episode_accuracies
            for key, runs in self.trainings.items()
        }

    @cached_property
    def influence(self) -> np.ndarray | None:
        if not all(run.influence for run in self.records):
            return None
        groups = (
            [run.influence.array() for run in runs if run.influence]
            for runs in self.trainings.values()
        )
        return np.mean([np.mean(group, axis=0) for group in groups], axis=0)

    @cached_property
    def accuracy(self) -> Measure:
        score = statistics.estimate(statistics.as_matrix(self.scores))
        first = self.records[0].influence
        return _measure(score, self.influence, self.records, first.images if first else np.inf)

    def minus(self, other: Pool) -> Measure:
        ours, theirs = paired(self, other)
        influence = None
        if ours.influence is not None and theirs.influence is not None:
            influence = ours.influence - theirs.influence
        gap = statistics.difference(ours.scores, theirs.scores)
        return _measure(gap, influence, [*ours.records, *theirs.records])


def paired(first: Pool, second: Pool) -> tuple[Pool, Pool]:
    """Only the runs on the backbones that both have, if those are enough to stand for them."""
    shared, sides = first.backbones & second.backbones, (first, second)
    enough = min(TRAININGS_FOR_A_VERDICT_ON_METHODS, *(len(side.backbones) for side in sides))
    if not shared or len(shared) < enough or first.backbones == second.backbones:
        return sides
    ours, theirs = (Pool([r for r in side.records if r.backbone_id in shared]) for side in sides)
    return ours, theirs


def backbones_differ(first: Pool, second: Pool) -> bool:
    """Whether two heads can't be paired on the same pretrained weights."""
    ours, theirs = paired(first, second)
    return bool(ours.backbones and theirs.backbones) and ours.backbones != theirs.backbones


def _measure(
    score: Estimate, influence: np.ndarray | None, records: Sequence[Record], images: float = np.inf
) -> Measure:
    over_images = None if influence is None else statistics.with_images(score, influence, images)
    return Measure(score, over_images, any(run.counts_images for run in records))
