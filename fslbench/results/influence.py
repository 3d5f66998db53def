"""How far each image moves a score. From that follows the luck of the images that a dataset holds.

Episodes that share an image are correlated, which the usual interval ignores. Each image's
influence, as a query and as a support, is added up twice: in the even and in the odd episodes. The
product of the two sums keeps what episodes have in common, and drops each one's own noise.
Influences are linear in the score, so those of a difference are the difference of two records'.
"""

from base64 import b64decode, b64encode
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, model_validator

MOST_SLOTS = 4096  # Further images share slots, with random signs, so that records stay small.


class Role(NamedTuple):
    """The support or the query images of all episodes, with one entry for each use."""

    episodes: np.ndarray
    images: np.ndarray  # hashes
    classes: np.ndarray


class Influence(BaseModel):
    """[2, slots], stored as signed bytes."""

    scale: float
    values: str
    images: int  # how many were queries

    @classmethod
    def of(cls, right: np.ndarray, query: Role, support: Role | None, sizes: np.ndarray) -> Self:
        """From which queries were right, and the number of images in each class."""
        sums = _sums(right, query, support, sizes)
        scale = float(np.abs(sums).max(initial=0)) / 127 or 1.0
        values = b64encode((sums / scale).round().astype(np.int8)).decode()
        return cls(scale=scale, values=values, images=len(np.unique(query.images)))

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        self.array()
        return self

    def array(self) -> np.ndarray:
        return self.scale * np.frombuffer(b64decode(self.values), np.int8).reshape(2, -1)


def image_variance(influence: np.ndarray) -> float:
    """A score's variance over datasets of the same classes."""
    return max(0.0, float(influence[0] @ influence[1]))


def _sums(right: np.ndarray, query: Role, support: Role | None, sizes: np.ndarray) -> np.ndarray:
    uses = Role(*map(np.concatenate, zip(query, support, strict=True))) if support else query
    hashes, images = np.unique(uses.images, return_inverse=True)
    asked, unhidden = np.bincount(query.episodes), np.ones(len(sizes))
    if support and len(support.images):
        # In a small class, an image also keeps others out, which hides part of its influence.
        shown = np.unique(support.episodes * len(sizes) + support.classes) % len(sizes)
        times = np.bincount(shown, minlength=len(sizes)).clip(1)
        left = sizes - np.bincount(support.classes, minlength=len(sizes)) / times
        unhidden = (sizes - 1) / left * np.sqrt((left + 1) / left)
    sums, held = np.zeros((2, len(hashes))), np.zeros((2, len(hashes)), bool)
    for half in range(min(2, len(asked))):
        chosen = query.episodes % 2 == half
        episodes = query.episodes[chosen]
        parts = _centred(100.0 * right[chosen], query.classes[chosen]) / asked[episodes]
        if support and (theirs := support.episodes % 2 == half).any():
            of_episode = np.bincount(episodes, parts)[support.episodes[theirs]]
            parts = np.r_[parts, _centred(of_episode, support.classes[theirs])]
        chosen = uses.episodes % 2 == half
        parts *= unhidden[uses.classes[chosen]] / len(asked[half::2])
        sums[half] = np.bincount(images[chosen], parts, len(hashes))
        held[half, images[chosen]] = True
    # An image that only one half holds would add nothing but noise to the slot that it shares.
    in_both = np.flatnonzero(held.all(0))
    signs = np.where(hashes[in_both] & 4, 1, -1)
    slots = np.arange(len(in_both)) % MOST_SLOTS
    return np.stack([np.bincount(slots, signs * half[in_both], minlength=1) for half in sums])


def _centred(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Without each class's mean: the classes are given, and only their images are luck."""
    totals, counts = np.bincount(classes, values), np.bincount(classes)
    return values - totals[classes] / counts[classes]
