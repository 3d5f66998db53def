"""The image store: every image of a source, decoded once into a memory-mapped file."""

import json
import struct
import tempfile
import unicodedata
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np

from fslbench.data.decoding import THUMBNAIL, Decoded, Preprocessing, decode, why_unreadable
from fslbench.data.listing import Example, Listing
from fslbench.support.cache import cached_folder
from fslbench.support.console import progress
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import PROTOCOL_VERSION, digest
from fslbench.support.sources import source_digest

CHUNK = 64
IMAGES_WORTH_PROCESSES = 5000
INDEX = np.dtype([("label", "<u4"), ("identity", "<u8"), ("side", "<u4"), ("box", "<u4")])


class Store:
    """Decoded images in the source's order, with a label and a hash of source pixels for each."""

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / "about.json").read_bytes())
        index = np.fromfile(folder / "index.bin", INDEX)
        self.classes: list[str] = about["classes"]
        self.parts: dict[str, list[str]] = about["parts"]
        self.labels: np.ndarray = index["label"]
        self.identities: np.ndarray = index["identity"]
        self.sides: np.ndarray = index["side"]
        self.boxes: np.ndarray = index["box"]  # a hash of each box that was cut out, or 0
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


def open_store(listing: Listing, reader: type, preprocessing: Preprocessing) -> Store:
    # A container's stamp says nothing of the labels that the reader's code finds in it.
    code = source_digest(reader) if listing.containers else None
    # These are applied to batches, so stores that differ only in them are one store.
    decoding = asdict(preprocessing) | {"size": None, "mean": None, "std": None}
    key = digest(PROTOCOL_VERSION, INDEX.descr, listing.signature(), code, decoding)
    return Store(cached_folder("images", key, partial(_fill, listing, preprocessing)))


def decode_all(
    examples: Iterable[Example], preprocessing: Preprocessing, count: int | None
) -> Iterator[tuple[Example, Decoded]]:
    """Decode in parallel and in order. Ends with an error that names every unreadable image."""
    from joblib import Parallel, delayed, parallel_config

    # Threads start at once, but only processes scale on many small images.
    if count and count >= IMAGES_WORTH_PROCESSES:
        workers = parallel_config("loky", n_jobs=-1, idle_worker_timeout=2)
    else:
        workers = parallel_config("threading", n_jobs=-1)
    remaining = iter(examples)
    chunks = iter(lambda: list(islice(remaining, CHUNK)), [])
    failures: list[str] = []
    with workers, progress("Decoding images", count) as advance:
        jobs = (delayed(_decode_chunk)(chunk, preprocessing) for chunk in chunks)
        # An error in the caller abandons the remaining chunks, as it should.
        warnings.filterwarnings("ignore", r"\d+ tasks .*(cancelled|not used)", module="joblib")
        for decoded, failed in Parallel(return_as="generator", batch_size=1)(jobs):
            failures += failed
            yield from decoded
            advance(len(decoded) + len(failed))
    if failures:
        raise UserError(
            f"{len(failures)} of the images can't be read. Repair or remove them:\n  "
            + "\n  ".join(failures)
        )


def _decode_chunk(
    examples: list[Example], preprocessing: Preprocessing
) -> tuple[list[tuple[Example, Decoded]], list[str]]:
    decoded, failures = [], []
    for example in examples:
        try:
            decoded.append((example._replace(image=None), decode(example, preprocessing)))
        except Exception as error:  # Pillow's decoders raise many kinds.
            failures.append(f"{example.file} ({why_unreadable(error)})")
    return decoded, failures


def _fill(listing: Listing, preprocessing: Preprocessing, folder: Path) -> None:
    """Stream everything to disk, so that memory does not grow with the number of images."""
    classes: dict[str, int] = {}
    parts: dict[str | None, set[str]] = defaultdict(set)
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        (folder / "inputs.bin").open("wb") as inputs,
        (folder / "index.bin").open("wb") as index,
        (folder / "thumbnails.bin").open("wb") as thumbnails,
        (folder / "files.jsonl").open("w") as files,
    ):
        listing = listing.opened(Path(scratch))
        count = None if listing.containers else sum(1 for _ in listing.examples())
        for example, decoded in decode_all(listing.examples(), preprocessing, count):
            if preprocessing.crop and example.box is None:
                raise UserError(f"crop=true needs bounding boxes, and {example.file} has none.")
            label = class_name(example.label)
            number = classes.setdefault(label, len(classes))
            box = zlib.crc32(repr(example.box).encode()) if preprocessing.crop else 0
            parts[example.part].add(label)
            inputs.write(decoded.values.tobytes())
            thumbnails.write(decoded.thumbnail)
            index.write(struct.pack("<I8sII", number, decoded.identity, decoded.side, box))
            files.write(json.dumps(example.file) + "\n")
    if not classes:
        raise UserError("The dataset holds no images.")
    about = {
        "classes": list(classes),
        "parts": {part or "": sorted(labels) for part, labels in parts.items()},
        "shape": decoded.values.shape,
        "dtype": decoded.values.dtype.name,
    }
    (folder / "about.json").write_text(json.dumps(about))


def class_name(label: object) -> str:
    """One spelling for names that look alike: macOS decomposes accents, and spaces vary."""
    return unicodedata.normalize("NFC", " ".join(str(label).split()))
