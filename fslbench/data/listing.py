"""What a source holds, before anything is decoded."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fslbench.support.errors import UserError, listed

PART_NAMES = {
    "train": "train",
    "training": "train",
    "base": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "novel": "test",
}


class Headings(NamedTuple):
    """The columns of a list, where the user names them."""

    path: str | None = None
    label: str | None = None
    group: str | None = None
    groups: bool = True  # whether a column of groups counts

    @property
    def named(self) -> list[str]:
        return [name for name in (self.path, self.label) if name]


def part_in_name(path: Path) -> str | None:
    """The split that a name such as `val.csv` or `trainLabels.csv` gives."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path.stem)
    found = [word for word in map(str.lower, words) if word in PART_NAMES]
    # In `vit_base_test`, "base" is the model's size.
    return PART_NAMES[min(found, key=lambda word: word == "base")] if found else None


def refuse_rivals(files: Sequence[Path], parts: Sequence[str | None], kind: str) -> None:
    """A folder may hold one such file in all, or one for each split."""
    if len(files) > 1 and (None in parts or len(set(parts)) < len(parts)):
        names = listed(file.name for file in files)
        raise UserError(f"{files[0].parent} holds several {kind} ({names}). Give the path of one.")


def part_named(text: str, where: str) -> str:
    if text.lower() not in PART_NAMES:
        raise UserError(f"{where}: the split is '{text}', and must be train, val or test.")
    return PART_NAMES[text.lower()]


class Example(NamedTuple):
    """One labelled image."""

    label: str
    file: str  # names the image in messages and exports
    image: Any  # a path, a file's bytes, a PIL image, uint8 [height, width, 3], or features [width]
    part: str | None = None  # train, val or test, where the source says so
    box: tuple[float, float, float, float] | None = None  # left, top, width, height
    group: str | None = None  # such as a patient, whose images must not meet in an episode


@dataclass(frozen=True)
class Listing:
    """A source's examples, which can be gone through more than once.

    Where a few files hold all the images, `containers` names them, and nothing needs to be read
    to see that the source is unchanged.
    """

    examples: Callable[[], Iterable[Example]]
    containers: Sequence[Path] = ()
    reading: str = ""  # any choice of the user's in how the containers are read

    def signature(self) -> tuple[str, int | None]:
        """A hash that changes whenever an example may have, and their number if it is known."""
        hasher, count = hashlib.sha256(self.reading.encode()), 0
        for container in self.containers:
            hasher.update(_stamp(container.resolve()))
        for label, file, image, *more in () if self.containers else self.examples():
            hasher.update(repr((label, file, more)).encode() + _stamp(image))
            count += 1
        return hasher.hexdigest(), count or None

    def opened(self, scratch: Path) -> Listing:
        """The listing, ready to be read. `scratch` lasts until the reading ends."""
        return self


def _stamp(image: Any) -> bytes:
    if isinstance(image, str | Path):
        try:
            status = os.stat(image)
        except OSError:
            return b"missing"  # Decoding names it, along with every other unreadable file.
        return repr((image, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
    if isinstance(image, bytes):
        return image
    if not isinstance(image, np.ndarray) and image.mode == "P":
        image = image.convert("RGBA")  # Its array would hold only indices into the palette.
    pixels = np.asarray(image)
    return repr(pixels.shape).encode() + pixels.tobytes()
