"""The image store: every image of a source, decoded once into a memory-mapped file."""

import json
import shutil
import struct
import tempfile
import unicodedata
import zlib
from collections import defaultdict
from dataclasses import asdict
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from fslbench.data import depth
from fslbench.data.decoding import THUMBNAIL, Decoded, Preprocessing, decode_all, decode_each
from fslbench.data.listing import Listing
from fslbench.support.cache import cached_folder, replaces
from fslbench.support.console import printable
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import PROTOCOL_VERSION, digest
from fslbench.support.memory import gigabytes
from fslbench.support.sources import source_digest

INDEX = np.dtype(
    [
        ("label", "<u4"),
        ("identity", "<u8"),
        ("side", "<u4"),
        ("box", "<u4"),
        ("group", "<u4"),
        ("listed", "u1"),
    ]
)
TRAIN, VAL, TEST = 1, 2, 3  # in `listed`, where 0 is not stated
SAMPLE = 16  # images from which the size and scale of the rest are guessed


class Store:
    """Decoded images in the source's order, with a label and a hash of source pixels for each."""

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / "about.json").read_bytes())
        index = np.fromfile(folder / "index.bin", INDEX)
        self.classes: list[str] = about["classes"]
        self.parts: dict[str, list[str]] = about["parts"]
        self.pixel_range: depth.Range | None = about["pixel_range"] and tuple(about["pixel_range"])
        self.labels: np.ndarray = index["label"]
        self.identities: np.ndarray = index["identity"]
        self.sides: np.ndarray = index["side"]
        self.boxes: np.ndarray = index["box"]  # a hash of each box that was cut out, or 0
        self.groups: np.ndarray = index["group"]  # from 1, or 0 for an image without one
        self.listed: np.ndarray = index["listed"]
        # Copy-on-write, because torch can't wrap a read-only array.
        self.inputs = np.memmap(
            folder / "inputs.bin", about["dtype"], "c", shape=(len(index), *about["shape"])
        )
        self.folder = folder

    @property
    def holds_features(self) -> bool:
        return self.inputs.ndim == 2

    @cached_property
    def thumbnails(self) -> np.ndarray:
        shape = (len(self.labels), THUMBNAIL, THUMBNAIL)
        return np.memmap(self.folder / "thumbnails.bin", np.uint8, "r", shape=shape)

    @cached_property
    def files(self) -> list[str]:
        with (self.folder / "files.jsonl").open() as lines:
            return [json.loads(line) for line in lines]

    @cached_property
    def rows_by_class(self) -> dict[str, np.ndarray]:
        """Each class's distinct images, ordered by their pixels and so not by name or layout.

        An image that a class holds twice counts once: it must not be both support and query.
        """
        rows = np.lexsort((self.identities, self.labels))
        labels, identities = self.labels[rows], self.identities[rows]
        distinct = np.r_[True, (labels[1:] != labels[:-1]) | (identities[1:] != identities[:-1])]
        ends = np.bincount(labels[distinct]).cumsum()
        return dict(zip(self.classes, np.split(rows[distinct], ends[:-1]), strict=True))


def open_store(
    listing: Listing, reader: type, preprocessing: Preprocessing, place: object = None
) -> Store:
    """`place` names the source. Its earlier store is deleted when the source has changed."""
    # A container's stamp says nothing of the labels that the reader's code finds in it.
    code = source_digest(reader) if listing.containers else None
    # These are applied to batches, so stores that differ only in them are one store.
    decoding = asdict(preprocessing) | {"size": None, "mean": None, "std": None}
    signature, count = listing.signature()

    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _fill(listing.opened(Path(scratch)), count, preprocessing, folder)
        if listing.signature()[0] != signature:
            raise UserError(
                "The data changed while it was decoded. Repeat the command once all its files are "
                "in place. A torch dataset must have no random transform."
            )

    key = digest(PROTOCOL_VERSION, INDEX.descr, signature, code, decoding)
    store = Store(cached_folder("images", key, fill))
    if place:
        replaces("images", key, digest(repr(place), decoding))
    return store


def _fill(listing: Listing, count: int | None, wanted: Preprocessing, folder: Path) -> None:
    """The stored size and the scale follow from all images. A wrong guess costs a second pass."""
    if count is None and not listing.containers:
        count = sum(1 for _ in listing.examples())
    results = decode_each(islice(listing.examples(), SAMPLE), wanted)
    sample = [result for _, result in results if isinstance(result, Decoded)]
    guess = wanted.fitted_to(
        [each.side for each in sample], [each.span for each in sample if each.span]
    )
    sides, spans = _write(listing, count, guess, folder)
    fitted = wanted.fitted_to(sides, spans)
    if spans and fitted.pixel_range:
        depth.check_visible(spans, fitted.pixel_range)
    if fitted != guess:
        _write(listing, len(sides), fitted, folder)


def _write(
    listing: Listing, count: int | None, preprocessing: Preprocessing, folder: Path
) -> tuple[list[int], list[depth.Range]]:
    """Stream the pixels to disk, so that memory hardly grows. Returns the sides and spans met."""
    classes: dict[str, int] = {}
    parts: dict[str | None, set[str]] = defaultdict(set)
    groups: dict[str | None, int] = {None: 0}
    sides: list[int] = []
    spans = []
    with (
        (folder / "inputs.bin").open("wb") as inputs,
        (folder / "index.bin").open("wb") as index,
        (folder / "thumbnails.bin").open("wb") as thumbnails,
        (folder / "files.jsonl").open("w") as files,
    ):
        for example, decoded in decode_all(listing.examples(), preprocessing, count):
            if not sides:
                first = decoded.values
                _check_room(first, count, folder)
            if decoded.values.shape != first.shape:
                shapes = f"{list(decoded.values.shape)}, and those before it {list(first.shape)}"
                raise UserError(f"{example.file} has the shape {shapes}.")
            if preprocessing.crop and example.box is None:
                raise UserError(f"crop=true needs bounding boxes, and {example.file} has none.")
            label = class_name(example.label)
            number = classes.setdefault(label, len(classes))
            box = zlib.crc32(repr(example.box).encode()) if preprocessing.crop else 0
            parts[example.part].add(label)
            sides.append(decoded.side)
            spans += [decoded.span] if decoded.span else []
            inputs.write(decoded.values.tobytes())
            thumbnails.write(decoded.thumbnail)
            group = groups.setdefault(
                example.group and class_name(example.group) or None, len(groups)
            )
            listed = {"train": TRAIN, "val": VAL, "test": TEST}.get(example.part or "", 0)
            entry = number, decoded.identity, decoded.side, box, group, listed
            index.write(struct.pack("<I8sIIIB", *entry))
            files.write(json.dumps(example.file) + "\n")
    if not classes:
        raise UserError("The dataset holds no images.")
    about = {
        "classes": list(classes),
        "parts": {part or "": sorted(labels) for part, labels in parts.items()},
        "shape": first.shape,
        "dtype": first.dtype.name,
        "pixel_range": preprocessing.pixel_range if spans else None,
    }
    (folder / "about.json").write_text(json.dumps(about))
    return sides, spans


def _check_room(one: np.ndarray, count: int | None, folder: Path) -> None:
    needed, free = one.nbytes * (count or 0), shutil.disk_usage(folder).free
    if needed > free:
        fits = max(16, int(one.shape[-1] * (0.9 * free / needed) ** 0.5))
        raise UserError(
            f"These {count:,} images would take {gigabytes(needed)}, and the cache's disk has "
            f"{gigabytes(free)} free. Use --protocol image_size={fits}, or move FSLBENCH_CACHE."
        )


@lru_cache(maxsize=1024, typed=True)
def class_name(label: object) -> str:
    """One spelling for names that look alike: macOS decomposes accents, and spaces vary."""
    return unicodedata.normalize("NFC", " ".join(printable(str(label)).split()))
