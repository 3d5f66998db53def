"""Which images of each class are for training, for validation and for testing."""

from typing import NamedTuple

import numpy as np

from fslbench.data.image_store import TEST, TRAIN, VAL
from fslbench.data.parts import Part
from fslbench.data.picking import WITHOUT_GROUPS
from fslbench.support.errors import UserError, counted, listed

SHARES = {TRAIN: 0.5, VAL: 0.2, TEST: 0.3}
FEWEST_IMAGES, FEWEST_GROUPS = 30, 4  # in every class. Smaller data is cross-validated.


class ImageLists(NamedTuple):
    """Positions, for each upright class."""

    train: list[np.ndarray]
    val: list[np.ndarray]
    test: list[np.ndarray]

    @property
    def has_val(self) -> bool:
        return all(map(len, self.val))


def image_lists(part: Part) -> ImageLists | None:
    """Those that the source states, or else seeded ones. None for data that is too small."""
    sides = _stated(part)
    if sides is None and (sides := _seeded(part)) is None:
        return None
    spans = part.by_class(np.arange(len(part)))
    return ImageLists(*([own[sides[own] == side] for own in spans] for side in SHARES))


def _stated(part: Part) -> np.ndarray | None:
    store = part.store
    # An image that is listed twice is scored, and so never shown.
    _, copies = np.unique(store.identities, return_inverse=True)
    latest = np.zeros(len(copies), np.uint8)
    np.maximum.at(latest, copies, store.listed)
    stated = store.listed[part.rows]
    if not (stated == TRAIN).any() or stated.max() == TRAIN:
        return None
    sides = np.maximum(latest[copies[part.rows]], TRAIN)
    if not (stated == TEST).any():  # As in ImageNet, whose `val` is what papers score.
        sides[sides == VAL] = TEST
    for side, name in {TEST: "test", VAL: "val"}.items() if part.groups is not None else ():
        groups = np.asarray(part.groups)
        scored = np.isin(groups, groups[sides == side])
        if len(crossing := np.flatnonzero(scored & (sides != side))):
            files = listed((store.files[row] for row in part.rows[crossing[:3]]), 3)
            raise UserError(
                f"The split has {counted(len(set(groups[crossing])), 'group')} both in {name} "
                f"and outside it, such as that of {files}. Split by group, or drop the split. "
                + WITHOUT_GROUPS
            )
    return sides


def _seeded(part: Part) -> np.ndarray | None:
    """Images, and groups, are numbered by a hash of their pixels, so their order is random."""
    spans = part.by_class(part.units)
    if (
        part.counts.min() < FEWEST_IMAGES
        or min(len(np.unique(own)) for own in spans) < FEWEST_GROUPS
    ):
        return None
    sides = np.zeros(part.units.max() + 1, np.uint8)
    for own in map(np.unique, spans):
        free = own[sides[own] == 0]  # A group may have got its side with an earlier class.
        ends = np.round(np.cumsum(list(SHARES.values())) * len(free))
        sides[free] = np.array(list(SHARES))[np.searchsorted(ends, np.arange(len(free)), "right")]
    complete = all(set(sides[own].tolist()) == set(SHARES) for own in spans)
    return sides[part.units] if complete else None
