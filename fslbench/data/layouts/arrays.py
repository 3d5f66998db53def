"""Torch datasets in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fslbench.data.layouts.pickles import as_text
from fslbench.data.listing import Example, Listing
from fslbench.support.errors import UserError


def read_pairs(pairs: Any) -> Listing:
    """Any torch dataset of (image, label). Its `classes`, if it has them, name the labels."""
    classes = getattr(pairs, "classes", None)

    def examples() -> Iterator[Example]:
        indexed = hasattr(pairs, "__len__") and not hasattr(pairs, "__iter__")
        items = map(pairs.__getitem__, range(len(pairs))) if indexed else pairs
        for number, item in enumerate(items):
            where = f"item {number}"
            if not isinstance(item, tuple | list) or len(item) != 2:
                raise UserError(f"The dataset's {where} is not a pair of an image and a label.")
            label = item[1].item() if hasattr(item[1], "item") else item[1]
            if classes is not None and isinstance(label, int) and 0 <= label < len(classes):
                label = classes[label]
            yield Example(label_text(label, where), where, _image(item[0], where))

    return Listing(examples)


def label_text(label: object, where: str) -> str:
    if isinstance(label, float):
        if not label.is_integer():
            raise UserError(f"{where}: the label {label} is neither a name nor a whole number.")
        label = int(label)
    return as_text(label)


def _image(image: Any, where: str) -> Any:
    if isinstance(image, Image.Image | str | Path | bytes):
        return image
    values = to_numpy(image)
    if values.ndim == 1:
        return values
    if values.ndim == 3 and values.shape[0] < values.shape[2] > 4:
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or values.shape[2:] not in ((), (1,), (3,)):
        shape = list(np.shape(image))
        raise UserError(
            f"The dataset's {where} has the shape {shape}. Images need 1 or 3 channels."
        )
    if values.dtype.kind == "f" and values.min() < 0:
        raise UserError(
            f"The dataset's {where} has values from {values.min():.3g} to {values.max():.3g}. "
            "Remove any Normalize transform: fslbench normalises images itself."
        )
    values = values.astype(np.float32) if values.dtype == bool else values
    return values[..., 0] if values.shape[2:] == (1,) else values


def to_numpy(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)
