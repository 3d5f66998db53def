"""Opens an image as a viewer shows it, and refuses one of which that would show only a part."""

import io
import logging
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
EXPORT = "only grey and RGB are read: export three as RGB, or save features"
# What Pillow logs about a file is said by the error that names it.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_pixels(source: Any) -> Image.Image | np.ndarray:
    """An upright RGB image. Past 8 bits, its values [height, width] or [height, width, 3]."""
    if isinstance(source, np.ndarray):
        return _flattened(Image.fromarray(source)) if source.dtype == np.uint8 else source
    if isinstance(source, Image.Image):
        return _flattened(ImageOps.exif_transpose(source))
    try:
        with _open(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if any(_has_16_bit_colour(tile) for tile in image.tile):
                return _deep_colour(source)
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                _check_tiff(image)
            ImageOps.exif_transpose(image, in_place=True)
            return _flattened(image)
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise ValueError(_why_unknown(source)) from None


def _open(source: Any) -> Any:
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, "r", _formats())


@cache
def _formats() -> tuple[str, ...]:
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
        return (*FORMATS, "HEIF")
    return FORMATS


def _flattened(image: Image.Image) -> Image.Image | np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)  # Pillow's own conversion would clip them at 255.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _check_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    size, pages = image.size, 1
    for page in range(1, image.n_frames):
        image.seek(page)
        pages += image.size == size  # Smaller ones are previews.
    image.seek(0)
    if pages > 1:
        raise ValueError(f"it has {pages} pages, and {EXPORT}")
    bands = image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1)
    # Aerial images often have infrared in place of alpha. Real transparency is seldom partial.
    alpha = np.asarray(image.getchannel("A")) if "A" in image.getbands() else np.zeros(1)
    if bands > len(image.getbands()) or ((alpha > 0) & (alpha < 255)).mean() > 0.5:
        raise ValueError(f"it has {bands} bands, and {EXPORT}")
    if len(image.getbands()) > 1 and image.tag_v2.get(ExifTags.Base.BitsPerSample, [8])[0] > 8:
        raise ValueError("of 16-bit colour, only interleaved RGB is read")


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _has_16_bit_colour(tile: Any) -> bool:
    return _raw_mode(tile).startswith("RGB;16") and _raw_mode(tile)[-1] in "BLN"


def _deep_colour(source: Any) -> np.ndarray:
    """Pillow keeps only each value's high byte. With the other byte order, it gives the low."""
    halves = []
    for low in (False, True):
        with _open(source) as image:
            if getattr(image, "n_frames", 1) > 1:
                raise ValueError(f"it has {image.n_frames} pages, and {EXPORT}")
            if low:
                image.tile = list(map(_byte_swapped, image.tile))
            halves.append(np.asarray(ImageOps.exif_transpose(image), np.uint16))
    return halves[0] * 256 + halves[1]


def _byte_swapped(tile: Any) -> Any:
    mode = "RGB;16L" if _raw_mode(tile).endswith("B") else "RGB;16B"
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _why_unknown(source: Any) -> str:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        start = file.read(132)
        if start[4:8] == b"ftyp" and "HEIF" not in _formats():
            return "HEIC needs pillow-heif: pip install pillow-heif"
        if start[128:] == b"DICM":
            return "DICOM must be converted, as to PNG"
        if start[:4] in (b"II*\0", b"MM\0*"):
            tags = TiffImagePlugin.ImageFileDirectory_v2(start[:8])
            file.seek(tags.next)
            tags.load(file)
            if (bands := tags.get(ExifTags.Base.SamplesPerPixel, 1)) not in (1, 3):
                return f"it has {bands} bands, and {EXPORT}"
            return (
                f"a TIFF of {tags.get(ExifTags.Base.BitsPerSample)} bits, which Pillow can't read"
            )
    return f"not an image in a known format: {', '.join(_formats())}"
