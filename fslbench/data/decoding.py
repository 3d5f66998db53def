"""Turns one example into the pixels that a method sees, and a hash of its source pixels."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fslbench.data.listing import Example

THUMBNAIL = 16  # pixels a side, in which near-duplicates are looked for
MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


@dataclass(frozen=True)
class Preprocessing:
    """How source images become a method's input."""

    size: int
    channels: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    stored_size: int  # below `size` for tiny sources, which are enlarged batch by batch
    centre: float = 1.0  # the share of the short side that is kept
    interpolation: str = "bicubic"
    crop: bool = False  # whether to cut to the example's bounding box first


class Decoded(NamedTuple):
    values: np.ndarray  # uint8 [channels, stored_size, stored_size], or float32 [width]
    # Of the source, whatever the preprocessing:
    identity: bytes  # a hash of its pixels
    side: int = 0  # the short one
    thumbnail: bytes = b""  # grey


def decode(example: Example, preprocessing: Preprocessing) -> Decoded:
    if isinstance(example.image, np.ndarray) and example.image.ndim == 1:
        features = example.image.astype(np.float32)
        if not np.isfinite(features).all():
            raise ValueError("its features hold NaN or infinity")
        return Decoded(features, _identity(features.tobytes()))
    image = as_seen(example.image)
    identity = _identity(repr(image.size).encode() + image.tobytes())
    side = min(image.size)
    thumbnail = image.convert("L").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX).tobytes()
    if preprocessing.crop and example.box:
        left, top, width, height = example.box
        image = image.crop(
            (left, top, min(left + width, image.width), min(top + height, image.height))
        )
    if preprocessing.channels == 1:
        image = image.convert("L")
    size = (preprocessing.stored_size,) * 2
    margin = (1 - preprocessing.centre) / 2
    resampling = Image.Resampling[preprocessing.interpolation.upper()]
    image = ImageOps.fit(image, size, resampling, bleed=margin)
    return Decoded(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), identity, side, thumbnail)


def as_seen(source: Any) -> Image.Image:
    """An image in RGB as a viewer shows it: upright, with white behind what is transparent."""
    if isinstance(source, np.ndarray):
        return _to_rgb(Image.fromarray(source))
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
    with Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)


def why_unreadable(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, UnidentifiedImageError):
        return f"not an image in a known format: {', '.join(FORMATS)}"
    return str(getattr(error, "strerror", None) or error)


def _to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips these modes at 255 instead of scaling them.
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image, dtype=np.float32)
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        image = Image.fromarray((values * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _identity(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]
