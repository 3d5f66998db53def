"""The usual protocol."""

import numpy as np

from fslbench.data.episodes import Episodes, EpisodeSet, sample, sample_without_reuse, stream
from fslbench.data.parts import Part
from fslbench.data.samplers.base import Sampler, Sizes
from fslbench.specs.request import Request
from fslbench.support.console import say
from fslbench.support.errors import UserError, counted


class Fixed(Sampler):
    """N ways, K shots and Q queries in every episode."""

    name = "fixed"

    def __init__(self, request: Request, part: Part) -> None:
        super().__init__(request, part)
        self.shape.check(part)
        spare = int(part.counts.min()) - self.shape.shots
        if request.protocol.imbalance and spare < 2 * self.shape.queries:
            raise UserError(
                "Imbalanced queries need room for twice the usual number in a class, and the "
                f"smallest has {counted(spare, 'image')} to spare. "
                f"Use --queries {max(1, spare // 2)}."
            )
        if part.groups is not None and not request.protocol.reuse_images:
            raise UserError("reuse_images=false can't be combined with groups.")

    def draw(self, count: int, random: np.random.Generator) -> EpisodeSet:
        protocol, part = self.request.protocol, self.part
        if protocol.reuse_images:
            episodes = sample(part, self.shape, count, random, protocol.imbalance)
        elif len(episodes := sample_without_reuse(part, self.shape, count, random)) < count:
            say(f"The images last for {counted(len(episodes), 'episode')} that reuse none.")
        if part.groups is None:
            return EpisodeSet.whole(episodes)
        return EpisodeSet.of([self._by_groups(episodes[at : at + 1]) for at in range(count)])

    def _by_groups(self, drawn: Episodes) -> Episodes:
        queries = np.bincount(drawn.query_labels[0], minlength=drawn.ways)
        sizes = Sizes(drawn.classes[0], self.shape.shots, queries)
        return self.episode(sizes, stream("groups", int(drawn.seeds[0])))
