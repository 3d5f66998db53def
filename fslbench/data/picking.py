"""Picks an episode's images. A group (a patient, a site, a video) stays on one side of it."""

import numpy as np

from fslbench.data.episodes import Episodes
from fslbench.data.parts import Part
from fslbench.support.errors import UserError, counted, listed

ATTEMPTS = 50
WITHOUT_GROUPS = "If the column means something else, give --protocol groups=false."


def some(population: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Distinct integers below `population`, in random order."""
    return random.random(population).argsort()[:count]


def pick(
    part: Part,
    classes: np.ndarray,
    shots: np.ndarray,
    queries: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the support and of the queries, for so many of each of these classes."""
    if part.groups is not None:
        return _pick_by_groups(part, classes, shots, queries, random)
    counts, most = part.counts[classes], int((shots + queries).max())
    uniform = random.random((len(classes), counts.max()))
    uniform[np.arange(counts.max()) >= counts[:, None]] = 2  # past the class's end
    lowest = np.sort(uniform.argpartition(most - 1)[:, :most])
    offsets = np.take_along_axis(lowest, np.take_along_axis(uniform, lowest, 1).argsort(), 1)
    positions, ranks = part.starts[classes, None] + offsets, np.arange(most) - shots[:, None]
    return positions[ranks < 0], positions[(ranks >= 0) & (ranks < queries[:, None])]


def episode_of(
    part: Part,
    classes: np.ndarray,
    support: np.ndarray,
    query: np.ndarray,
    random: np.random.Generator,
) -> Episodes:
    """One episode, whose labels count through `classes`, and whose queries are shuffled."""
    labels = np.empty(len(part.classes), np.int64)
    labels[classes] = np.arange(len(classes))
    support = support[labels[part.labels[support]].argsort(kind="stable")]
    query = query[some(len(query), len(query), random)]
    arrays = classes, support, labels[part.labels[support]], query, labels[part.labels[query]]
    return Episodes(
        *(each[None] for each in arrays), seeds=(random.random(1) * 2**32).astype(np.int64)
    )  # type: ignore[misc]


def check_groups(part: Part) -> None:
    if part.groups is None:
        return
    spans = zip(part.classes, part.by_class(part.groups), strict=True)
    if single := [f"'{name}'" for name, groups in spans if len(set(groups.tolist())) < 2]:
        raise UserError(
            f"All the images of {listed(single, 4)} are in one group, so none is left to score "
            f"once another is shown. Add images from a second group. {WITHOUT_GROUPS}"
        )


def _pick_by_groups(
    part: Part,
    classes: np.ndarray,
    shots: np.ndarray,
    queries: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The support is drawn as without groups, but skips a group whose loss would starve a class."""
    assert part.groups is not None
    own = [part.positions_of(label) for label in classes.tolist()]
    names, groups = np.unique(part.groups[np.concatenate(own)], return_inverse=True)
    labels = np.arange(len(own)).repeat(part.counts[classes])
    counts = np.bincount(groups * len(own) + labels, minlength=len(names) * len(own))
    members = counts.reshape(-1, len(own))  # [groups, ways]
    of_class = np.split(groups, part.counts[classes].cumsum()[:-1])
    for _ in range(ATTEMPTS):
        shown, spare = np.zeros(len(names), bool), part.counts[classes] - queries
        orders = [some(len(each), len(each), random) for each in own]
        support = []
        for label in some(len(own), len(own), random):
            in_order = of_class[label][orders[label]]
            for first in np.sort(np.unique(in_order, return_index=True)[1]):
                group = in_order[first]
                if np.count_nonzero(shown[in_order[:first]]) >= shots[label]:
                    break
                if not shown[group] and (members[group] <= spare).all():
                    shown[group], spare = True, spare - members[group]
            support.append(own[label][orders[label]][shown[in_order]][: shots[label]])
            if len(support[-1]) < shots[label]:
                break
        else:
            hidden = [
                each[at][~shown[g[at]]] for each, g, at in zip(own, of_class, orders, strict=True)
            ]
            query = [each[:count] for each, count in zip(hidden, queries, strict=True)]
            return np.concatenate(support), np.concatenate(query)
    raise UserError(
        f"The groups of '{part.classes[classes[label]]}' can't be divided into "
        f"{counted(int(shots[label]), 'shot')} and {counted(int(queries[label]), 'query')} from "
        f"other groups. Use fewer, or add groups. {WITHOUT_GROUPS}"
    )
