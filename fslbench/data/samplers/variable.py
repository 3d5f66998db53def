"""Episodes of varying ways and shots."""

import numpy as np

from fslbench.data.episodes import Shape
from fslbench.data.parts import Part
from fslbench.data.picking import some
from fslbench.data.samplers.base import Sampler, Sizes
from fslbench.specs.request import Request
from fslbench.specs.sizes import bounds
from fslbench.support.errors import UserError


class Variable(Sampler):
    """Ways and shots uniform in their ranges, as in Meta-Album (Ullah et al. 2022)."""

    name = "variable"

    def __init__(self, request: Request, part: Part) -> None:
        super().__init__(request, part)
        self._ways, self._shots = bounds(request.ways), bounds(request.shots)
        Shape(self._ways[1], self._shots[1], self.shape.queries).check(part)

    def sizes(self, random: np.random.Generator) -> Sizes:
        ways, shots = (_between(*each, random) for each in (self._ways, self._shots))
        return Sizes(some(len(self.part.classes), ways, random), shots, self.shape.queries)


class MetaDataset(Sampler):
    """Up to 50 ways, and unequal shots that sum to at most 500 (Triantafillou et al. 2020)."""

    name = "meta-dataset"
    FEWEST_WAYS, MOST_WAYS, MOST_QUERIES, MOST_OF_A_CLASS, MOST_SUPPORT = 5, 50, 10, 100, 500

    def __init__(self, request: Request, part: Part) -> None:
        super().__init__(request, part)
        Shape(self.FEWEST_WAYS, 1, 1).check(part, fixable=False)
        # On Omniglot, an episode's characters are upright, and of one alphabet.
        alphabets = [name.rpartition("/")[0] * part.rotations for name in part.rows_by_class]
        pools = [np.flatnonzero(np.array(alphabets) == each) for each in sorted(set(alphabets))]
        self._pools = [pool for pool in pools if len(pool) >= self.FEWEST_WAYS]
        # The queries' groups may hold this many images more, which the support can't have.
        spans = part.by_class(part.units)
        self._slack = np.array([np.unique(own, return_counts=True)[1].max() - 1 for own in spans])
        if not self._pools:
            raise UserError(f"Meta-Dataset's episodes need an alphabet of 5 {part.name} classes.")

    @property
    def shape(self) -> Shape:
        fewest = int(self.part.counts.min())
        queries = min(self.MOST_QUERIES, fewest // 2)
        ways = min(self.MOST_WAYS, max(map(len, self._pools)))
        return Shape(ways, min(5, fewest - queries), queries)

    def sizes(self, random: np.random.Generator) -> Sizes:
        pool = self._pools[_between(0, len(self._pools) - 1, random)]
        ways = _between(self.FEWEST_WAYS, min(self.MOST_WAYS, len(pool)), random)
        classes = pool[some(len(pool), ways, random)]
        images = self.part.counts[classes]
        queries = min(self.MOST_QUERIES, int(images.min()) // 2)
        spare, beta = images - queries, random.random()
        offered = np.floor(beta * np.minimum(self.MOST_OF_A_CLASS, spare) + 1).sum()
        support = min(self.MOST_SUPPORT, offered)
        shares = images * 2 ** (2 * random.random(ways) - 1)  # exp(u), u from log ½ to log 2
        shots = np.floor(shares / shares.sum() * (support - ways)).astype(np.int64) + 1
        most = np.maximum(1, spare - self._slack[classes])
        return Sizes(classes, np.minimum(shots, most), queries)


def _between(low: int, high: int, random: np.random.Generator) -> int:
    """Both ends included. Only `random` is the same in every version of NumPy."""
    return low + int(random.random() * (high - low + 1))
