"""The plugin contract for samplers."""

from typing import ClassVar, NamedTuple

import numpy as np

from fslbench.data.episodes import Episodes, EpisodeSet, Shape
from fslbench.data.parts import Part
from fslbench.data.picking import episode_of, pick, some
from fslbench.results.places import USUAL_EPISODES
from fslbench.specs.request import Request
from fslbench.specs.sizes import bounds
from fslbench.support.errors import UserError


class Sizes(NamedTuple):
    """Of one episode. `shots` and `queries` are one number for all classes, or one for each."""

    classes: np.ndarray  # [ways], distinct indices into `part.classes`
    shots: int | np.ndarray
    queries: int | np.ndarray


class Sampler:
    """Says which classes an episode has, and how many images of each.

    A subclass gives its `name` and `sizes`. The harness picks the images, keeps their groups on
    one side, shuffles, and batches the episodes of like shape.
    """

    name: ClassVar[str]
    cross_validates = False
    inflation: float | None = None  # for `ci95_data`, where the support's influence can't be traced

    def __init__(self, request: Request, part: Part) -> None:
        """`part.counts` has the images of each of `part.classes`. A subclass may refuse it."""
        self.request, self.part = request, part

    def sizes(self, random: np.random.Generator) -> Sizes:
        """The next episode's. All its randomness must come from `random`."""
        raise NotImplementedError(f"{type(self).__name__} must define sizes(self, random)")

    @property
    def shape(self) -> Shape:
        """The most ways, and typical shots and queries, from which recipes choose options."""
        request = self.request
        shots = max(1, sum(bounds(request.shots)) // 2)
        return Shape(bounds(request.ways)[1], shots, int(request.queries))

    @property
    def usual_count(self) -> int:
        return USUAL_EPISODES

    def draw(self, count: int, random: np.random.Generator) -> EpisodeSet:
        """Asking for more must leave the first ones as they were."""
        return EpisodeSet.of([self.episode(self.sizes(random), random) for _ in range(count)])

    def episode(self, sizes: Sizes, random: np.random.Generator) -> Episodes:
        classes = np.asarray(sizes.classes)
        shots, queries = (np.broadcast_to(each, classes.shape) for each in sizes[1:])
        distinct = len(set(classes.tolist())) == len(classes) >= 2 and classes.min() >= 0
        if not distinct or shots.min() < 1 or queries.min() < 0 or not queries.any():
            raise UserError(
                f"The sampler {self.name} must give two or more distinct classes, each with a "
                "shot, and at least one query."
            )
        for label in classes[shots + queries > self.part.counts[classes]][:1]:
            raise UserError(
                f"The sampler {self.name} asks for more images of '{self.part.classes[label]}' "
                f"than its {self.part.counts[label]}."
            )
        order = some(len(classes), len(classes), random)  # A label must say nothing of its class.
        picked = pick(self.part, classes[order], shots[order], queries[order], random)
        return episode_of(self.part, classes[order], *picked, random)
