"""Seeded episodes, as positions in a part. They depend on the data and the protocol alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import gammaincinv

from fslbench.data.parts import Part
from fslbench.results.influence import Influence, Role
from fslbench.support.errors import UserError, counted, listed
from fslbench.support.fingerprint import digest


@dataclass(frozen=True)
class Shape:
    """The size of an episode. `shots` and `queries` count images per class."""

    ways: int
    shots: int
    queries: int

    def check(self, part: Part, options: str = "--", fixable: bool = True) -> None:
        """Refuse a part that is too small, saying what would fit. `options` prefixes flags."""
        equals = " " if options == "--" else "="
        classes = len(part.classes)
        if classes < self.ways:
            fix = (
                f"Use {options}ways{equals}{classes}, or add" if classes >= 2 and fixable else "Add"
            )
            raise UserError(
                f"{self.ways}-way episodes need {self.ways} {part.name} classes, and there "
                f"{'is' if classes == 1 else 'are'} "
                f"{classes}{f' ({listed(part.classes, 4)})' if classes else ''}. {fix} classes."
            )
        needed, fewest = self.shots + self.queries, int(part.counts.min())
        if fewest < needed:
            small = sorted((len(rows), name) for name, rows in part.rows_by_class.items())
            names = listed((f"'{name}' has {count}" for count, name in small if count < needed), 3)
            shots = min(self.shots, fewest - 1)
            fits = f"{options}shots{equals}{shots} {options}queries{equals}{fewest - shots}"
            raise UserError(
                f"{counted(self.shots, 'shot')} + {counted(self.queries, 'query')} need {needed} "
                f"distinct images in each {part.name} class, but {names}. "
                + (f"Use {fits}, or add images." if shots and fixable else "Add images.")
            )


@dataclass(frozen=True)
class Episodes:
    """Positions and labels. The numbering of classes and the order of queries are random."""

    classes: np.ndarray  # [episodes, ways], the part's class behind each label
    support: np.ndarray  # [episodes, n]
    labels: np.ndarray  # [episodes, n]
    query: np.ndarray  # [episodes, m]
    query_labels: np.ndarray  # [episodes, m]
    seeds: np.ndarray  # [episodes], for the noise that a method draws
    validation: np.ndarray | None = None  # [episodes, v], where the protocol has such images

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, chosen: slice) -> Episodes:
        arrays = {name: each for name, each in vars(self).items() if each is not None}
        return Episodes(**{name: each[chosen] for name, each in arrays.items()})

    def cut(self, ways: int, queries: int, one_shot: bool = False) -> Episodes:
        """The first episode with only its first classes, and the first of their queries."""
        shown = np.flatnonzero(self.labels[0] < ways)
        if one_shot:
            shown = shown[np.unique(self.labels[0, shown], return_index=True)[1]]
        asked = np.argsort(self.query_labels[0] >= ways, kind="stable")[:queries]
        arrays = self.support[:1, shown], self.labels[:1, shown]
        others = self.query[:1, asked], self.query_labels[:1, asked] % ways, self.seeds[:1]
        return Episodes(self.classes[:1, :ways], *arrays, *others)

    @property
    def ways(self) -> int:
        return int(self.classes.shape[1])


@dataclass(frozen=True)
class EpisodeSet:
    """Episodes of any shapes. Those of one shape are kept together, with their numbers."""

    alike: list[tuple[np.ndarray, Episodes]]

    @classmethod
    def whole(cls, episodes: Episodes | EpisodeSet) -> EpisodeSet:
        if isinstance(episodes, EpisodeSet):
            return episodes
        return cls([(np.arange(len(episodes)), episodes)])

    @classmethod
    def of(cls, singles: Sequence[Episodes]) -> EpisodeSet:
        arrays = [{k: v for k, v in vars(each).items() if v is not None} for each in singles]
        numbers = defaultdict(list)
        for number, each in enumerate(arrays):
            numbers[tuple(array.shape for array in each.values())].append(number)

        def joined(chosen: list[int]) -> Episodes:
            names = arrays[chosen[0]]
            return Episodes(**{k: np.concatenate([arrays[at][k] for at in chosen]) for k in names})

        return cls([(np.array(chosen), joined(chosen)) for chosen in numbers.values()])

    def __len__(self) -> int:
        return sum(len(numbers) for numbers, _ in self.alike)

    def __iter__(self) -> Iterator[Episodes]:
        """One by one, in the order in which they were drawn."""
        places = {
            number: (episodes, at)
            for numbers, episodes in self.alike
            for at, number in enumerate(numbers)
        }
        return (episodes[at : at + 1] for _, (episodes, at) in sorted(places.items()))

    @property
    def first(self) -> Episodes:
        """The first episode, and the others of its shape."""
        return self.alike[0][1]

    @property
    def chance(self) -> float:
        """In percent."""
        return sum(100 * len(each) / each.ways for _, each in self.alike) / len(self)

    def places(self, role: str) -> tuple[np.ndarray, np.ndarray]:
        """For every image in the role `support`, `query` or `validation`: episode and position."""
        held = [(numbers, getattr(episodes, role)) for numbers, episodes in self.alike]
        pairs = [(n.repeat(at.shape[1]), at.ravel()) for n, at in held if at is not None]
        episode, position = np.concatenate([np.empty((2, 0), np.int64), *pairs], axis=1)
        return episode, position

    def fingerprint(self, part: Part) -> str:
        """A hash that names each image by its source pixels."""
        names, values = part.identities, []
        for numbers, each in self.alike:
            values += [names[each.support], each.labels, names[each.query], each.query_labels]
            values += [] if each.validation is None else [names[each.validation]]
            values += [numbers] * (len(self.alike) > 1)
        return digest(len(self), *(array.astype("<u8").tobytes() for array in values))


def influence_of(
    episodes: EpisodeSet, part: Part, right: np.ndarray, inflation: float | None = None
) -> Influence:
    """From which queries were right, in the order of `places`. A group counts as one image.

    With an `inflation`, only the queries are traced, and their variance is multiplied by it.
    """
    # A rotated image is the same image.
    units = part.store.identities[part.rows] if part.groups is None else part.groups
    query, support = (
        Role(episode, units[position], part.labels[position])
        for episode, position in map(episodes.places, ("query", "support"))
    )
    if inflation is None:
        if part.groups is not None:  # A group is in a support or not, however many images it gives.
            once = np.unique(support.episodes * len(part) + support.images, return_index=True)[1]
            support = Role(*(each[once] for each in support))
        return Influence.of(_without_sizes(right, episodes), query, support, part.counts)
    return Influence.of(right * inflation**0.5, query, None, part.counts)


def _without_sizes(right: np.ndarray, episodes: EpisodeSet) -> np.ndarray:
    """Less the trend with ways and shots, which is no image's doing and would drown their share."""
    if len(episodes.alike) == 1:
        return right
    sizes = [(1, each.ways, max(1, each.support.shape[1])) for _, each in episodes.alike]
    terms = np.log(sizes) + (1, 0, 0)
    queries = np.array([each.query.size for _, each in episodes.alike])
    means = np.add.reduceat(right.astype(float), queries.cumsum() - queries) / queries
    weights = np.sqrt([len(numbers) for numbers, _ in episodes.alike])
    fit = np.linalg.lstsq(terms * weights[:, None], means * weights, rcond=None)[0]
    return np.asarray(right - (terms @ fit).repeat(queries))


def stream(*purpose: object) -> np.random.Generator:
    """A random stream of its own for each purpose, which no global state touches."""
    return np.random.Generator(np.random.PCG64(int(digest(*purpose), 16)))


def sample(
    part: Part,
    shape: Shape,
    count: int,
    random: np.random.Generator,
    imbalance: float | None = None,
) -> Episodes:
    """Independent episodes. Asking for more leaves the first ones as they were.

    With `imbalance`, the classes' shares of the queries follow a Dirichlet distribution with
    that concentration, up to what the smallest class can supply.
    """
    ways, shots, total = shape.ways, shape.shots, shape.ways * shape.queries
    slots = min(total, int(part.counts.min()) - shots) if imbalance else shape.queries
    widths = [ways, ways * (shots + slots), ways, total, 1]
    uniform = np.split(random.random((count, sum(widths))), np.cumsum(widths)[:-1], axis=1)
    for_classes, for_images, for_shares, for_order, for_seeds = uniform
    classes = distinct(for_classes, np.array(len(part.classes)))
    positions = images_of(part, classes, for_images.reshape(count, ways, -1))
    chosen = for_order.argsort(1)
    if imbalance:
        chosen = np.take_along_axis(_apportion(for_shares, imbalance, slots, total), chosen, 1)
    return _assemble(classes, positions, shots, chosen, for_seeds[:, 0])


def sample_without_reuse(
    part: Part, shape: Shape, count: int, random: np.random.Generator
) -> Episodes:
    """Up to `count` episodes that share no image: fewer, if the images run out."""
    size = shape.shots + shape.queries
    upright = len(part.rows_by_class)  # A rotated image is the same image.
    decks = [random.random(images).argsort() for images in part.counts[:upright]]
    left = part.counts[:upright] // size
    classes: list[np.ndarray] = []
    positions = []
    while len(classes) < count and len(available := np.flatnonzero(left)) >= shape.ways:
        chosen = available[distinct(random.random(shape.ways), np.array(len(available)))]
        left[chosen] -= 1
        offsets = np.stack([decks[label][left[label] * size :][:size] for label in chosen])
        turns = (random.random(shape.ways) * (len(part.classes) // upright)).astype(np.int64)
        classes.append(chosen + turns * upright)
        positions.append(part.starts[classes[-1]][:, None] + offsets)
    if not classes:
        raise UserError(
            f"{counted(upright, 'unrotated class')} can't fill {shape.ways} ways without reuse."
        )
    uniform = random.random((len(classes), 1 + shape.ways * shape.queries))
    order, seeds = uniform[:, 1:].argsort(1), uniform[:, 0]
    return _assemble(np.stack(classes), np.stack(positions), shape.shots, order, seeds)


def images_of(part: Part, classes: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Distinct positions [..., k] within classes [...], from uniform numbers [..., k]."""
    return np.asarray(part.starts[classes][..., None] + distinct(uniform, part.counts[classes]))


def distinct(uniform: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Turn uniform numbers [..., k] into k distinct integers below `population` [...].

    Draw i picks among the items still left, and is then moved past the earlier picks. The cost
    does not grow with the population.
    """
    draws = uniform.shape[-1]
    picks = (uniform * (population[..., None] - np.arange(draws))).astype(np.int32)
    picks = np.moveaxis(picks, -1, 0).copy()
    for earlier in range(draws - 2, -1, -1):
        picks[earlier + 1 :] += picks[earlier + 1 :] >= picks[earlier]
    return np.moveaxis(picks, 0, -1).astype(np.int64)


def _apportion(uniform: np.ndarray, concentration: float, slots: int, total: int) -> np.ndarray:
    """Which `total` of the ways x slots query slots are filled (Sainte-Laguë rounding)."""
    shares = gammaincinv(concentration, uniform)
    claims = (shares[..., None] / (np.arange(slots) + 0.5)).reshape(len(uniform), -1)
    return np.asarray(np.argsort(-claims, axis=1, kind="stable")[:, :total])


def _assemble(
    classes: np.ndarray, positions: np.ndarray, shots: int, chosen: np.ndarray, seeds: np.ndarray
) -> Episodes:
    """`positions` is [episodes, ways, shots + slots]; `chosen` picks and orders the slots."""
    count, ways, width = positions.shape
    return Episodes(
        classes=classes,
        support=positions[..., :shots].reshape(count, ways * shots),
        labels=np.tile(np.arange(ways).repeat(shots), (count, 1)),
        query=np.take_along_axis(positions[..., shots:].reshape(count, -1), chosen, 1),
        query_labels=chosen // (width - shots),
        seeds=(seeds * 2**32).astype(np.int64),
    )
