"""A generated demo set: characters drawn from the fonts that matplotlib ships."""

import unicodedata
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
lazy from matplotlib.ft2font import FT2Font

from fslbench.data.class_benchmarks import CHARACTER_MEAN, CHARACTER_STD
from fslbench.data.dataset import Dataset
from fslbench.data.listing import Example, Listing
from fslbench.support.fingerprint import digest
from fslbench.support.sources import source_digest

FONTS = [
    f"DejaVu{family}{style}.ttf"
    for family, slant in {"Sans": "Oblique", "SansMono": "Oblique", "Serif": "Italic"}.items()
    for style in ("", "-Bold", f"-{slant}", f"-Bold{slant}")
]
DISTORTIONS_PER_FONT = 3
CANVAS = 56
ALIKE_ON_AVERAGE, ALIKE_IN_ONE_FONT = 0.82, 0.96  # correlations


class Glyphs(Dataset):
    """A generated demo set of printed characters. It needs no download."""

    name = "glyphs"
    image_size, native_size, channels = 28, CANVAS, 1
    mean, std = CHARACTER_MEAN, CHARACTER_STD
    characters = generated = True

    def generate(self) -> Listing:
        return _Drawn(_examples)


class _Drawn(Listing):
    def signature(self) -> tuple[str, None]:
        return digest(source_digest(Glyphs), version("matplotlib"), version("pillow")), None

    def opened(self, scratch: Path) -> Listing:
        drawn = list(self.examples())
        return Listing(lambda: drawn)


def _examples() -> Iterator[Example]:
    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    paths = [Path(package.origin).parent / "mpl-data/fonts/ttf" / name for name in FONTS]
    fonts = [ImageFont.truetype(path, 40, layout_engine=ImageFont.Layout.BASIC) for path in paths]
    kept: list[np.ndarray] = []
    for character in _characters_in_all(paths):
        drawings = [_draw(character, font) for font in fonts]
        outlines = np.stack([_outline(drawing) for drawing in drawings])
        # Latin A, Greek Alpha and Cyrillic A are one shape, and must not be rival classes.
        if kept and _looks_like_any(outlines, np.stack(kept)):
            continue
        kept.append(outlines)
        label = unicodedata.name(character).lower()
        random = np.random.default_rng(ord(character))
        for path, drawing in zip(paths, drawings, strict=True):
            for number in range(DISTORTIONS_PER_FONT):
                yield Example(label, f"{label}/{path.stem}-{number}", _distort(drawing, random))


def _characters_in_all(fonts: list[Path]) -> list[str]:
    """Letters, digits and currency signs without accents, which would be near twins."""
    codes = set.intersection(*(set(FT2Font(str(font)).get_charmap()) for font in fonts))
    return [
        character
        for character in map(chr, sorted(codes))
        if unicodedata.category(character) in ("Lu", "Ll", "Lo", "Nd", "Sc")
        and not unicodedata.decomposition(character)
        and " WITH " not in unicodedata.name(character)
    ]


def _draw(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """White on black, centred and scaled to one size, so that only the shape tells."""
    sheet = Image.new("L", (2 * CANVAS, 2 * CANVAS))
    ImageDraw.Draw(sheet).text((CANVAS, CANVAS), character, 255, font, anchor="mm")
    margin = CANVAS // 7
    ink = ImageOps.pad(sheet.crop(sheet.getbbox()), (CANVAS - 2 * margin,) * 2)
    return ImageOps.expand(ink, margin)


def _outline(drawing: Image.Image) -> np.ndarray:
    values = np.asarray(drawing.reduce(4), np.float32).ravel()
    values = values - values.mean()
    return values / np.linalg.norm(values)


def _looks_like_any(outlines: np.ndarray, others: np.ndarray) -> bool:
    """Compares [fonts, pixels] with [characters, fonts, pixels], font by font."""
    alike = np.einsum("cfp,fp->cf", others, outlines)
    return bool(alike.mean(1).max() > ALIKE_ON_AVERAGE or alike.max() > ALIKE_IN_ONE_FONT)


def _distort(drawing: Image.Image, random: np.random.Generator) -> Image.Image:
    corners = np.array([0, 0, 0, 1, 1, 1, 1, 0]) + 0.3 * (random.random(8) - 0.5)
    quad = tuple(CANVAS * corners)
    warped = drawing.transform(drawing.size, Image.Transform.QUAD, quad, Image.Resampling.BILINEAR)
    return ImageOps.invert(warped)
