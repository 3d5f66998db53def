"""CSV lists of files, and parquet tables of images."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

from fslbench.data.layouts.folders import files_in
from fslbench.data.listing import PART_NAMES, Example, Listing
from fslbench.data.sheets import column_positions, find_header, heading, read_rows
from fslbench.support.errors import UserError, listed

_FILE_HEADINGS = ("path", "file", "filename", "filepath", "image", "img", "imagename", "imagepath")
COLUMNS = {
    "path": _FILE_HEADINGS,
    "label": ("label", "labels", "class", "classname", "category", "finelabel"),
}
PART_COLUMN = {"split": ("split",)}
CSV_SUFFIXES = (".csv", ".tsv")


def part_in_name(path: Path) -> str | None:
    """The split that a name such as `val.csv` or `train-00000-of-00001.parquet` gives."""
    words = re.split(r"[^a-z]+", path.stem.lower())
    return next((PART_NAMES[word] for word in words if word in PART_NAMES), None)


def part_named(text: str, where: str) -> str:
    if text.lower() not in PART_NAMES:
        raise UserError(f"{where}: the split is '{text}', and must be train, val or test.")
    return PART_NAMES[text.lower()]


def image_lists_in(folder: Path) -> list[Path]:
    """The folder's CSV files that list images: one in all, or one for each split."""
    lists = [Path(file) for file in files_in(folder, *CSV_SUFFIXES)]
    lists = [path for path in lists if find_header(path, COLUMNS)]
    parts = [part_in_name(path) for path in lists]
    if len(lists) > 1 and (None in parts or len(set(parts)) < len(parts)):
        names = listed(path.name for path in lists)
        raise UserError(f"{folder} holds several lists of images ({names}). Give the path of one.")
    return lists


def read_image_lists(lists: Sequence[Path]) -> Listing | None:
    def examples() -> Iterator[Example]:
        for path in lists:
            default_part = part_in_name(path)
            for row in read_rows(path, COLUMNS, PART_COLUMN):
                part = part_named(row["split"], row["where"]) if "split" in row else default_part
                file = row["path"].replace("\\", "/")
                yield Example(row["label"], file, _find(path.parent, file, row["label"]), part)

    return Listing(examples) if lists else None


def _find(folder: Path, file: str, label: str) -> str:
    """A listed file lies beside the list, under images/, or in its class's folder."""
    for base in ("", "images", label, f"images/{label}", f"train/{label}"):
        name = os.path.join(base, file)
        for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
            if os.path.exists(path := os.path.join(folder, spelling)):
                return path
    return os.path.join(folder, file)


def read_parquet(files: Sequence[Path]) -> Listing | None:
    if not files:
        return None
    # Only tables that hold the images themselves can vouch that those are unchanged.
    embedded = all(
        isinstance(first.image, bytes) for file in files for first in islice(_rows(file), 1)
    )

    def examples() -> Iterator[Example]:
        for example in chain.from_iterable(map(_rows, files)):
            if embedded and not isinstance(example.image, bytes):
                raise UserError(f"{example.file} holds a path, where other rows hold images.")
            yield example

    return Listing(examples, files if embedded else ())


def _rows(path: Path) -> Iterator[Example]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        table = pyarrow.parquet.ParquetFile(path)
        names = table.schema_arrow.names
        found = column_positions(path, [heading(name) for name in names], COLUMNS | PART_COLUMN)
        if not found.keys() >= COLUMNS.keys():
            raise UserError(f"{path} needs an image and a label column, and has {listed(names)}.")
        columns = {key: names[position] for key, position in found.items()}
        classes = _class_names(table.schema_arrow.metadata, columns["label"])
        batches = table.iter_batches(64, columns=list(columns.values()))
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            where = f"{path.name}, row {number}"
            image, label = row[columns["path"]], row[columns["label"]]
            if isinstance(image, dict):  # Hugging Face's image type
                image = image.get("bytes") or image.get("path")
            if image is None or label is None or (classes and not 0 <= label < len(classes)):
                raise UserError(f"{where} lacks its image or its label.")
            yield Example(
                classes[label] if classes else str(label),
                where,
                _find(path.parent, image, str(label)) if isinstance(image, str) else image,
                part_named(str(row[columns["split"]]), where)
                if "split" in found
                else part_in_name(path),
            )
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable parquet file: {error}") from None


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> Any:
    """Hugging Face stores labels as numbers, and their names in the file's metadata."""
    about = json.loads((metadata or {}).get(b"huggingface", b"{}"))
    return about.get("info", {}).get("features", {}).get(column, {}).get("names")
