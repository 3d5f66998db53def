"""Turns examples into the pixels that a method sees, and hashes of their source pixels."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
lazy from joblib import Parallel, delayed, parallel_config

from fslbench.data import depth
from fslbench.data.listing import Example
from fslbench.data.pixels import read_pixels
from fslbench.process import end_with
from fslbench.support.console import progress
from fslbench.support.errors import UserError, listed

THUMBNAIL = 16  # pixels a side, in which near-duplicates are looked for
CHUNK = 64
IMAGES_WORTH_PROCESSES = 5000
SIZE_STEP = 64  # Sources of mixed sizes are stored at a multiple of this.


@dataclass(frozen=True)
class Preprocessing:
    """How source images become a method's input."""

    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    stored_size: int  # below `size` for small sources, which are enlarged batch by batch
    centre: float = 1.0  # the share of the short side that is kept
    interpolation: str = "bicubic"
    squash: bool = False  # whether the long side is squeezed into the square, and not cut off
    crop: bool = False  # whether to cut to the example's bounding box first
    pixel_range: depth.Range | None = None  # for images of more than 8 bits

    def fitted_to(self, sides: Sequence[int], spans: Sequence[depth.Range]) -> Preprocessing:
        """Stored no larger than these sources, and with a scale for the deep ones among them."""
        side = int(np.quantile(sides, 0.99, method="higher")) if len(sides) else 0
        if side and min(sides) < max(sides):
            side = -(-side // SIZE_STEP) * SIZE_STEP
        scale = self.pixel_range or (depth.range_for(spans) if spans else None)
        stored_size = min(self.stored_size, side or self.stored_size)
        return replace(self, stored_size=stored_size, pixel_range=scale)


class Decoded(NamedTuple):
    values: np.ndarray  # uint8 [channels, stored_size, stored_size], or float32 [width]
    # Of the source, whatever the preprocessing:
    identity: bytes  # a hash of its pixels
    side: int = 0  # the short one
    thumbnail: bytes = b""  # grey
    span: depth.Range | None = None  # of its values, if it has more than 8 bits


def decode(example: Example, preprocessing: Preprocessing) -> Decoded:
    if isinstance(example.image, np.ndarray) and example.image.ndim == 1:
        features = example.image.astype(np.float32)
        if not np.isfinite(features).all():
            raise ValueError("its features hold NaN or infinity")
        return Decoded(features, _identity(features.tobytes()))
    image, span = read_pixels(example.image), None
    if isinstance(image, np.ndarray):
        span = depth.span_of(image)
        scale = preprocessing.pixel_range or depth.range_for([span])
        image = Image.fromarray(depth.to_8_bits(image, scale)).convert("RGB")
    identity, side = _identity(repr(image.size).encode() + image.tobytes()), min(image.size)
    thumbnail = image.convert("L").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX).tobytes()
    if preprocessing.crop and example.box:
        left, top, width, height = example.box
        image = image.crop(
            (left, top, min(left + width, image.width), min(top + height, image.height))
        )
    if preprocessing.channels == 1:
        image = image.convert("L")
    size, margin = (preprocessing.stored_size,) * 2, (1 - preprocessing.centre) / 2
    if image.size != size or margin:
        resampling = Image.Resampling[preprocessing.interpolation.upper()]
        if preprocessing.squash:
            left, top = margin * image.width, margin * image.height
            image = image.resize(
                size, resampling, (left, top, image.width - left, image.height - top)
            )
        else:
            image = ImageOps.fit(image, size, resampling, bleed=margin)
    pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(*size, -1)
    return Decoded(pixels.transpose(2, 0, 1), identity, side, thumbnail, span)


def decode_all(
    examples: Iterable[Example], preprocessing: Preprocessing, count: int | None
) -> Iterator[tuple[Example, Decoded]]:
    """Decode in parallel and in order. Ends with an error about all the unreadable images."""
    # Threads start at once, but only processes scale on many small images.
    if count and count >= IMAGES_WORTH_PROCESSES:
        watch = {"initializer": end_with, "initargs": (os.getpid(),)}
        workers = parallel_config("loky", n_jobs=-1, idle_worker_timeout=2, **watch)
    else:
        workers = parallel_config("threading", n_jobs=-1)
    remaining = iter(examples)
    chunks = iter(lambda: list(islice(remaining, CHUNK)), [])
    failures: dict[str, list[str]] = defaultdict(list)
    with workers, progress("Decoding images", count) as advance:
        jobs = (delayed(decode_each)(chunk, preprocessing) for chunk in chunks)
        # An error in the caller abandons the remaining chunks, as it should.
        warnings.filterwarnings("ignore", r"\d+ tasks .*(cancelled|not used)", module="joblib")
        for results in Parallel(return_as="generator", batch_size=1)(jobs):
            for example, result in results:
                if isinstance(result, str):
                    failures[result].append(example.file)
                else:
                    yield example, result
            advance(len(results))
    if failures:
        lines = [f"\n  {listed(files, 3)}: {reason}" for reason, files in failures.items()]
        total, more = sum(map(len, failures.values())), "\n  and others" * (len(lines) > 5)
        raise UserError(f"{total} of the images can't be read:{''.join(lines[:5])}{more}")


def decode_each(
    examples: Iterable[Example], preprocessing: Preprocessing
) -> list[tuple[Example, Decoded | str]]:
    """Each example without its image, and what it gave or why it can't be read."""

    def attempt(example: Example) -> Decoded | str:
        try:
            return decode(example, preprocessing)
        except Exception as error:  # Pillow's decoders raise many kinds.
            return str(getattr(error, "strerror", None) or error)

    return [(example._replace(image=None), attempt(example)) for example in examples]


def _identity(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]
