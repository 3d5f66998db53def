"""What a source holds, before anything is decoded."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PART_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Example(NamedTuple):
    """One labelled image."""

    label: str
    file: str  # names the image in messages and exports
    image: Any  # a path, a file's bytes, a PIL image, uint8 [height, width, 3], or features [width]
    part: str | None = None  # train, val or test, where the source says so
    box: tuple[float, float, float, float] | None = None  # left, top, width, height


@dataclass(frozen=True)
class Listing:
    """A source's examples, which can be gone through more than once.

    Where a few files hold all the images, `containers` names them, and nothing needs to be read
    to see that the source is unchanged.
    """

    examples: Callable[[], Iterable[Example]]
    containers: Sequence[Path] = ()

    def signature(self) -> str:
        """A hash that changes whenever an example may have."""
        hasher = hashlib.sha256()
        for container in self.containers:
            hasher.update(_stamp(container.resolve()))
        for example in () if self.containers else self.examples():
            hasher.update(repr(example._replace(image=None)).encode())
            hasher.update(_stamp(example.image))
        return hasher.hexdigest()

    def opened(self, scratch: Path) -> "Listing":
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
