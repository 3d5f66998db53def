"""Precomputed features in files, read without running code."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import torch
lazy from safetensors import SafetensorError
lazy from safetensors.torch import load_file

from fslbench.data.layouts.arrays import label_text, to_numpy
from fslbench.data.layouts.folders import files_in
from fslbench.data.layouts.pickles import as_text, load_pickle
from fslbench.data.listing import (
    PART_NAMES,
    Example,
    Headings,
    Listing,
    part_in_name,
    part_named,
    refuse_rivals,
)
from fslbench.support.errors import UserError, listed

PICKLES, TORCH_FILES = (".pkl", ".plk", ".pickle"), (".pt", ".pth")
FEATURE_SUFFIXES = (".npz", ".safetensors", ".npy", *TORCH_FILES, *PICKLES)
FEATURE_WORDS = ("features", "feature", "feats", "feat", "embeddings", "x", "f")
LABEL_WORDS = ("labels", "label", "targets", "y", "l")
FORMS = (
    "Features go in an .npz, .safetensors or .pt with `features` [count, width] and `labels` "
    "[count], in two files such as features.npy and labels.npy, or in a dict of classes."
)


def feature_files_in(folder: Path) -> list[Path]:
    """One file in all, or one for each split. Files of labels go with theirs."""
    files = [Path(file) for file in files_in(folder, *FEATURE_SUFFIXES)]
    partners = {_labels_beside(file) for file in files}
    files = [file for file in files if file not in partners]
    refuse_rivals(files, list(map(part_in_name, files)), "files of features")
    return files


def read_feature_files(files: Sequence[Path], headings: Headings) -> Listing | None:
    partners = filter(None, map(_labels_beside, files))
    return (
        Listing(
            lambda: (e for file in files for e in _examples(file, headings)),
            [*files, *partners],
            repr(headings),
        )
        if files
        else None
    )


def _examples(path: Path, headings: Headings) -> Iterator[Example]:
    arrays = _arrays(path)
    features, labels, parts = arrays["features"], arrays["labels"], arrays.get("split")
    if labels.ndim == 2 and labels.dtype.kind in "fiub":
        one_hot = (
            labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()
        )
        labels = labels.argmax(1) if one_hot else labels[:, 0] if labels.shape[1] == 1 else labels
    groups = arrays.get("group") if headings.groups else None
    shapes = {each.shape for each in (labels, parts, groups) if each is not None}
    if features.ndim != 2 or features.dtype.kind not in "fiub" or shapes != {features.shape[:1]}:
        found = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise UserError(f"{path} needs features [count, width], labels [count]: it has {found}.")
    stated = part_in_name(path)
    for row, (vector, label) in enumerate(zip(features, labels.tolist(), strict=True)):
        where = f"{path.name}, row {row}"
        part = stated if parts is None else part_named(as_text(parts[row]), where)
        group = None if groups is None else as_text(groups[row])
        yield Example(label_text(label, where), where, vector, part, group=group)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    """`features`, `labels` and perhaps `split` and `group`, from any of the forms."""
    content = _load(path)
    try:
        if isinstance(content, Mapping) and content.keys() >= {"features", "labels"}:
            return {
                k: to_numpy(content[k])
                for k in ("features", "labels", "split", "group")
                if k in content
            }
        of_classes = isinstance(content, Mapping) and path.suffix.lower() in (
            *PICKLES,
            *TORCH_FILES,
        )
        if of_classes and not set(map(as_text, content)) <= {*PART_NAMES, *FEATURE_WORDS, "logits"}:
            classes = [np.stack([to_numpy(row) for row in rows]) for rows in content.values()]
            labels = np.repeat([as_text(name) for name in content], list(map(len, classes)))
            return {"features": np.concatenate(classes), "labels": labels}
        if isinstance(content, tuple | list) and len(content) == 2:
            return dict(zip(("features", "labels"), map(to_numpy, content), strict=True))
        if partner := _labels_beside(path):
            return {"features": to_numpy(content), "labels": to_numpy(_load(partner))}
    except ValueError, TypeError:
        pass
    found = f"the keys {listed(content, 5)}" if isinstance(content, Mapping) else "no labels"
    raise UserError(f"{path} has {found}. {FORMS}")


def _labels_beside(path: Path) -> Path | None:
    """The file `labels` for `features`, `y_train` for `X_train`, and `a_labels` for `a`."""
    pattern = rf"(?<![a-z])({'|'.join(FEATURE_WORDS)})(?![a-z])"
    stem, suffix = path.stem.lower(), path.suffix.lower()
    if suffix not in (".npy", *TORCH_FILES):
        return None
    names = {re.sub(pattern, word, stem) for word in LABEL_WORDS} | {f"{stem}_labels"}
    beside = map(Path, files_in(path.parent, suffix))
    return next((file for file in beside if file.stem.lower() in names - {stem}), None)


def _load(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        return load_pickle(path)
    try:
        if suffix == ".npy":
            return np.load(path, allow_pickle=False)
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        return _load_tensors(path)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds more than tensors and plain containers. {FORMS}") from None
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        hint = " Save labels as numbers or with .astype(str)." if "Object" in str(error) else ""
        raise UserError(f"{path} can't be read: {str(error).partition('. ')[0]}.{hint}") from None


def _load_tensors(path: Path) -> Any:
    if path.suffix.lower() in TORCH_FILES:
        return torch.load(path, "cpu", weights_only=True)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(error) from None
