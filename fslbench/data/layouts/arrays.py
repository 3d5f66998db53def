"""Precomputed features in a file, and torch datasets in memory."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fslbench.data.layouts.pickles import as_text
from fslbench.data.layouts.tabular import part_named
from fslbench.data.listing import Example, Listing
from fslbench.support.errors import UserError, listed

FEATURE_SUFFIXES = (".npz", ".safetensors")


def read_features(path: Path) -> Listing:
    """`features` [count, width] and `labels` [count], and optionally `split` [count]."""

    def examples() -> Iterator[Example]:
        arrays = _load(path)
        if not arrays.keys() >= {"features", "labels"}:
            raise UserError(
                f"{path} needs arrays 'features' and 'labels': it has {listed(arrays)}."
            )
        features, labels, parts = arrays["features"], arrays["labels"], arrays.get("split")
        shapes = {labels.shape, labels.shape if parts is None else parts.shape}
        if (
            features.ndim != 2
            or features.dtype.kind not in "fiub"
            or shapes != {features.shape[:1]}
        ):
            found = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
            raise UserError(
                f"{path} needs features [count, width], labels [count]: it has {found}."
            )
        for row, (vector, label) in enumerate(zip(features, labels.tolist(), strict=True)):
            where = f"{path.name}, row {row}"
            part = None if parts is None else part_named(as_text(parts[row]), where)
            yield Example(_label(label, where), where, vector, part)

    return Listing(examples, [path])


def _load(path: Path) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        return {name: _to_numpy(tensor) for name, tensor in load_file(path).items()}
    except (ValueError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        hint = " Save labels as numbers or with .astype(str)." if "Object" in str(error) else ""
        raise UserError(f"{path} can't be read: {str(error).partition('. ')[0]}.{hint}") from None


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
            yield Example(_label(label, where), where, _image(item[0], where))

    return Listing(examples)


def _label(label: object, where: str) -> str:
    if isinstance(label, float):
        if not label.is_integer():
            raise UserError(f"{where}: the label {label} is neither a name nor a whole number.")
        label = int(label)
    return as_text(label)


def _image(image: Any, where: str) -> Any:
    if isinstance(image, Image.Image | str | Path | bytes):
        return image
    values = _to_numpy(image) if hasattr(image, "detach") else np.asarray(image)
    if values.ndim == 1:
        return values
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:
        values = values.transpose(1, 2, 0)
    if values.dtype != np.uint8:
        top = 1 if values.dtype.kind in "fb" else 255
        if not 0 <= values.min() <= values.max() <= top:
            raise UserError(
                f"The dataset's {where} has values outside 0 to {top}. "
                "Remove its Normalize transform: fslbench normalises images itself."
            )
        values = (values * (255 / top)).round().astype(np.uint8)
    return values[..., 0] if values.ndim == 3 and values.shape[2] == 1 else values


def _to_numpy(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)
