"""The benchmarks' own packed formats: CIFAR-100's two, and mini-ImageNet's cache pickles."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fslbench.data.layouts.pickles import as_text, load_arrays
from fslbench.data.listing import Example, Listing
from fslbench.support.errors import UserError

CIFAR_IMAGE_BYTES = 3 * 32 * 32


def read_cifar(folder: Path, classes: Sequence[str]) -> Listing | None:
    """`classes` is sorted: CIFAR-100 numbers its fine labels alphabetically."""
    files = [folder / name for name in ("train.bin", "test.bin", "train", "test")]
    files = [file for file in files if file.is_file()]

    def examples() -> Iterator[Example]:
        for file in files:
            for row, (planes, label) in enumerate(zip(*_cifar_arrays(file), strict=True)):
                if not 0 <= label < len(classes) or len(planes) != CIFAR_IMAGE_BYTES:
                    raise UserError(f"{file} is not CIFAR-100: row {row} is malformed.")
                image = planes.reshape(3, 32, 32).transpose(1, 2, 0)
                yield Example(classes[label], f"{file.name}, row {row}", image)

    return Listing(examples, files) if files else None


def _cifar_arrays(file: Path) -> Sequence[Any]:
    if file.suffix != ".bin":
        return load_arrays(file, "data", "fine_labels")
    content = np.fromfile(file, np.uint8)
    if len(content) % (2 + CIFAR_IMAGE_BYTES):
        raise UserError(f"{file} is cut short, or is not CIFAR-100's binary format.")
    rows = content.reshape(-1, 2 + CIFAR_IMAGE_BYTES)  # coarse label, fine label, pixels
    return rows[:, 2:], rows[:, 1]


def read_cache_pickles(files: Sequence[Path]) -> Listing | None:
    def examples() -> Iterator[Example]:
        for file in files:
            images, rows_by_class = load_cache_pickle(file)
            for label, rows in rows_by_class.items():
                yield from (Example(label, f"{file.name}, row {row}", images[row]) for row in rows)

    return Listing(examples, files) if files else None


def load_cache_pickle(file: Path) -> tuple[np.ndarray, dict[str, list[int]]]:
    """uint8 images [count, height, width, 3], and each class's rows."""
    images, classes = load_arrays(file, "image_data", "class_dict")
    if not (
        isinstance(images, np.ndarray)
        and (images.ndim, images.shape[-1:], images.dtype) == (4, (3,), np.uint8)
        and isinstance(classes, dict)
        and all(0 <= row < len(images) for rows in classes.values() for row in rows)
    ):
        raise UserError(f"{file} does not hold uint8 RGB images with rows for each class.")
    return images, {as_text(label): list(rows) for label, rows in classes.items()}
