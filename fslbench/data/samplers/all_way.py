"""Every class at once, with the images divided and not the classes."""

from dataclasses import replace

import numpy as np

from fslbench.data.episodes import Episodes, EpisodeSet, Shape
from fslbench.data.image_lists import ImageLists, image_lists
from fslbench.data.parts import Part
from fslbench.data.picking import episode_of, pick, some
from fslbench.data.samplers.base import Sampler
from fslbench.specs.request import Request
from fslbench.specs.sizes import ALL
from fslbench.support.console import warn
from fslbench.support.errors import UserError, counted, listed

MOST_VALIDATION_SHOTS = 4
HELD_OUT = 0.2  # of a class, in cross-validation with all its images
# Where most images are in most supports, their share of the luck is about that of the queries.
INFLATION = 2
# Two draws of a task that never changes let its interval be computed.
DRAWS, DRAWS_TO_CROSS_VALIDATE, DRAWS_OF_ONE_TASK = 20, 300, 2


class AllWay(Sampler):
    """K support images of every class, against a fixed test list (Zhou et al. 2022).

    Data that is too small for fixed lists is cross-validated: each draw scores what it leaves.
    """

    name = "all-way"

    def __init__(self, request: Request, part: Part) -> None:
        super().__init__(request, part)
        Shape(2, 0, 1).check(part, fixable=False)
        self._lists = image_lists(part)
        self.cross_validates = self._lists is None
        if self._lists is None and request.on == "val":
            raise UserError(
                "This data is too small to set validation images aside, so it is cross-validated. "
                "Run without tuning, or give a `split` column."
            )
        if self._lists is None:
            most = part.counts - 1
            self._shots = part.counts - np.maximum(1, (HELD_OUT * part.counts).round().astype(int))
        else:
            borrowed = request.on == "val" and not self._lists.has_val
            most = self._shots = np.array([len(each) - borrowed for each in self._lists.train])
        if request.shots != ALL:
            self._shots = np.full_like(most, request.shots)
        self._check_shots(most)
        if self._lists:
            untested = zip(part.classes, self._lists.test, strict=True)
            if names := [f"'{name}'" for name, own in untested if not len(own)]:
                warn(f"The test list has no image of {listed(names, 4)}.")
            self.inflation = 1  # The draws' own spread covers the support.
        elif self._shots.sum() > len(part) / 2:
            self.inflation = INFLATION

    @property
    def shape(self) -> Shape:
        fewest = int(self.part.counts.min())
        shots = max(1, min(int(self._shots.min()), fewest - 1))
        scored = sum(map(len, self._lists.test)) if self._lists else len(self.part)
        ways = len(self._shots)
        return Shape(ways, shots, max(1, min(scored // ways, fewest - shots)))

    @property
    def usual_count(self) -> int:
        if self.request.shots == 0 or (self.request.shots == ALL and self._lists):
            return DRAWS_OF_ONE_TASK
        return DRAWS if self._lists else DRAWS_TO_CROSS_VALIDATE

    def draw(self, count: int, random: np.random.Generator) -> EpisodeSet:
        one = self._fold if self._lists is None else self._from_lists
        ways = len(self._shots)
        return EpisodeSet.of([one(some(ways, ways, random), random) for _ in range(count)])

    def _from_lists(self, classes: np.ndarray, random: np.random.Generator) -> Episodes:
        assert self._lists is not None
        lists, support, validation = self._with_val(self._lists, random), [], []
        for label in classes:
            train, shots = lists.train[label], self._shots[label]
            train = train[some(len(train), len(train), random)]
            spare = lists.val[label] if lists.has_val else train[shots:]
            few = min(shots or MOST_VALIDATION_SHOTS, MOST_VALIDATION_SHOTS, len(spare))
            support.append(train[:shots])
            validation.append(spare[some(len(spare), few, random)])
        shown, held = np.concatenate(support), np.concatenate(validation)
        if self.request.on == "val":
            return episode_of(self.part, classes, shown, held, random)
        episode = episode_of(self.part, classes, shown, np.concatenate(self._lists.test), random)
        # With no shots there are no labelled images at all.
        return replace(episode, validation=held[None]) if len(shown) and len(held) else episode

    def _with_val(self, lists: ImageLists, random: np.random.Generator) -> ImageLists:
        """To be scored, validation images must come from other groups than the support."""
        groups = self.part.groups
        if lists.has_val or groups is None or self.request.on != "val":
            return lists
        held = [groups[own[some(len(own), 1, random)[0]]] for own in lists.train]
        train = [own[~np.isin(groups[own], held)] for own in lists.train]
        val = [own[np.isin(groups[own], held)] for own in lists.train]
        left = np.array([len(own) for own in train])
        if (left < (1 if self.request.shots == ALL else self._shots)).any():
            raise UserError(
                "The train list has too few groups to set one aside for validation. Use fewer "
                "shots, or give a val list."
            )
        return ImageLists(train, val, lists.test)

    def _fold(self, classes: np.ndarray, random: np.random.Generator) -> Episodes:
        part, shots = self.part, self._shots[classes]
        if part.groups is not None and self.request.shots == ALL:
            # Whole groups are held out, and all the others are the support.
            held, _ = pick(part, classes, part.counts[classes] - shots, np.ones_like(shots), random)
            rest = np.isin(part.groups, part.groups[held])
            return episode_of(part, classes, np.flatnonzero(~rest), np.flatnonzero(rest), random)
        support, _ = pick(part, classes, shots, np.ones_like(shots), random)
        query = np.flatnonzero(~np.isin(part.units, part.units[support]))
        return episode_of(part, classes, support, query, random)

    def _check_shots(self, most: np.ndarray) -> None:
        needed = np.maximum(self._shots, self.request.shots != 0)
        if small := sorted(np.flatnonzero(needed > most), key=most.__getitem__):
            names = listed((f"'{self.part.classes[at]}' has {most[at]}" for at in small), 3)
            kind = "images in its train list" if self._lists else "images beside one to score"
            advice = f"Use --shots {most.min()}, or add" if most.min() > 0 else "Add"
            raise UserError(
                f"For {counted(int(needed[small[0]]), 'shot')}, a class needs as many {kind}, but "
                f"{names}. {advice} images."
            )
