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
    """The support or the query images of all episodes, each [episodes, count]."""

    images: np.ndarray  # hashes
    classes: np.ndarray


class Influence(BaseModel):
    """[2, slots], stored as signed bytes."""

    scale: float
    values: str
    images: int  # how many were queries

    @classmethod
    def of(cls, right: np.ndarray, query: Role, support: Role, sizes: np.ndarray) -> Self:
        """From which queries were right [episodes, m], and the number of images in each class."""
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


def _sums(right: np.ndarray, query: Role, support: Role, sizes: np.ndarray) -> np.ndarray:
    hashes, images = np.unique(np.c_[query.images, support.images], return_inverse=True)
    images, classes = images.reshape(len(right), -1), np.c_[query.classes, support.classes]
    shots = support.images.shape[1] / len(np.unique(support.classes[0]))
    # Drawn from a small class, an image also keeps others out, which hides part of its influence.
    left = sizes - shots
    unhidden = (sizes - 1) / left * np.sqrt((left + 1) / left)
    sums = np.zeros((2, len(hashes)))
    for half in range(min(2, len(right))):
        chosen = slice(half, None, 2)
        as_query = _centred(100.0 * right[chosen], query.classes[chosen]) / right.shape[1]
        of_episode = np.broadcast_to(as_query.sum(1, keepdims=True), support.classes[chosen].shape)
        parts = np.c_[as_query, _centred(of_episode, support.classes[chosen])]
        parts *= unhidden[classes[chosen]] / len(parts)
        sums[half] = np.bincount(images[chosen].ravel(), parts.ravel(), len(hashes))
    # An image that only one half holds would add nothing but noise to the slot that it shares.
    in_both = np.intersect1d(images[0::2], images[1::2])
    signs = np.where(hashes[in_both] & 4, 1, -1)
    slots = np.arange(len(in_both)) % MOST_SLOTS
    return np.stack([np.bincount(slots, signs * half[in_both], minlength=1) for half in sums])


def _centred(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Without each class's mean: the classes are given, and only their images are luck."""
    totals, counts = np.bincount(classes.ravel(), values.ravel()), np.bincount(classes.ravel())
    return values - totals[classes] / counts[classes]
