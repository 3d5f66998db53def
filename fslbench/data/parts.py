"""A part of a split: its classes, and their images as positions that episodes index."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from fslbench.data.image_store import Store
from fslbench.support.errors import UserError, listed
from fslbench.support.fingerprint import digest

LEADING_NUMBER = r"^\d+[._]\s*(?=[^\W\d])"
NO_NAME = r"[\W\d_]*|n\d{8}"  # such as 17, or WordNet's n01532829


class Part:
    """Images grouped by class: class c holds the positions from `starts[c]`, `counts[c]` of them.

    With `rotations`, all the classes follow three more times, each time turned a quarter further.
    """

    def __init__(
        self,
        name: str,
        store: Store,
        rows: Mapping[str, np.ndarray],
        rotations: bool = False,
        names: Mapping[str, str] | None = None,
        prompt: str = "{}",
    ) -> None:
        self.name, self.store, self.rotations, self._names = name, store, rotations, names or {}
        self.prompt = prompt
        self.rows_by_class = dict(sorted(rows.items()))
        turns = range(4 if rotations else 1)
        self.classes = [
            f"{label} turned {90 * turn}°" if turn else label
            for turn in turns
            for label in self.rows_by_class
        ]
        groups = [group for _ in turns for group in self.rows_by_class.values()]
        self.counts = np.array([len(group) for group in groups], np.int64)
        self.starts = self.counts.cumsum() - self.counts
        self.rows = np.concatenate([np.empty(0, np.int64), *groups])
        self.labels = np.repeat(np.arange(len(groups)), self.counts)
        self.turns = np.repeat(turns, len(self.rows) // len(turns))

    def __len__(self) -> int:
        return len(self.rows)

    def positions_of(self, label: int) -> np.ndarray:
        return np.arange(self.starts[label], self.starts[label] + self.counts[label])

    def by_class(self, values: np.ndarray) -> list[np.ndarray]:
        """Splits an array that has a value for each position."""
        return np.split(values, self.starts[1:])

    @cached_property
    def identities(self) -> np.ndarray:
        """For each position, a hash of the source pixels and their turn."""
        return np.asarray(self.store.identities[self.rows] ^ self.turns.astype("<u8"))

    @cached_property
    def titles(self) -> list[str]:
        """The classes as people know them: `house finch`, and not `n01532829`."""
        names = [self._names.get(label, label) for label in self.classes]
        return names if len(set(names)) == len(names) else self.classes

    @cached_property
    def names(self) -> list[str]:
        """For prompts: `Black footed Albatross`, of `001.Black_footed_Albatross`."""
        titles = (self._names.get(label, label) for label in self.classes)
        return [re.sub(LEADING_NUMBER, "", title).replace("_", " ") for title in titles]

    @cached_property
    def groups(self) -> np.ndarray | None:
        """For each position, a number in the order of the groups' pixels, not of their names."""
        stated = self.store.groups[self.rows].astype(np.int64)
        if not stated.any():
            return None
        alone = stated.max() + 1 + self.rows  # An image without a group is one of its own.
        _, groups = np.unique(np.where(stated, stated, alone), return_inverse=True)
        hashes = np.zeros(groups.max() + 1, "<u8")
        np.add.at(hashes, groups, self.identities)
        return np.asarray(hashes.argsort().argsort()[groups])

    @property
    def units(self) -> np.ndarray:
        """What a draw keeps together: the groups, or without any, each position alone."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @cached_property
    def views(self) -> np.ndarray:
        """The identities, told apart by any box that was cut out."""
        return np.asarray(self.identities ^ (self.store.boxes[self.rows].astype("<u8") << 2))

    @cached_property
    def fingerprint(self) -> str:
        boxes = self.store.boxes[self.rows]
        cuts = [boxes.tobytes()] if boxes.any() else []
        return digest(self.counts.tolist(), self.identities.tobytes(), *cuts)

    def first(self, count: int, classes: int | None = None) -> Part:
        """At most `count` images of each class. Their order is a hash, so these are a sample."""
        kept = list(self.rows_by_class.items())[:classes]
        return self._with({label: rows[:count] for label, rows in kept})

    def upright(self) -> Part:
        return Part(self.name, self.store, self.rows_by_class, False, self._names, self.prompt)

    def hide_labels(self, share: float, level: str) -> tuple[Part, Part]:
        """The labelled part and the unlabelled one: a share of each class, or of the classes."""
        classes = self.rows_by_class
        if level == "task":
            chosen = set(sorted(classes, key=digest)[: _share_of(len(classes), share)])
            kept = {label: len(rows) * (label in chosen) for label, rows in classes.items()}
        else:
            kept = {label: _share_of(len(rows), share) for label, rows in classes.items()}
        labelled = {label: rows[: kept[label]] for label, rows in classes.items() if kept[label]}
        hidden = {
            label: rows[kept[label] :]
            for label, rows in classes.items()
            if level == "sample" or not kept[label]
        }
        return self._with(labelled, "labelled training"), self._with(hidden, "unlabelled training")

    def _with(self, rows: Mapping[str, np.ndarray], name: str | None = None) -> Part:
        return Part(name or self.name, self.store, rows, self.rotations, self._names, self.prompt)


def check_names(names: Sequence[str], prompt: str) -> None:
    """A text encoder would make something of any text, and the score would be meaningless."""
    codes = [name for name in names if re.fullmatch(NO_NAME, name)]
    if len(codes) > len(names) / 2 and not re.search("(?i)number|digit", prompt):
        raise UserError(
            f"The method reads the names of the classes, and these are only numbers: "
            f"{listed(codes, 4)}. Name the folders or labels in words. If the images show these "
            "numbers, say so in the prompt, such as 'a photo of the number {}.'"
        )


def _share_of(count: int, share: float) -> int:
    return max(1, math.floor(count * share + 0.5))
