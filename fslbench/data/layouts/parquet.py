"""Parquet tables of images."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fslbench.data.layouts.finder import Finder
from fslbench.data.layouts.rows import (
    NAME_THEM,
    PART_COLUMN,
    columns_for,
    optional_columns,
    stated_part,
)
from fslbench.data.listing import Example, Headings, Listing, part_in_name
from fslbench.data.sheets import column_positions, heading
from fslbench.support.errors import UserError, listed


def read_parquet(files: Sequence[Path], headings: Headings) -> Listing | None:
    if not files:
        return None
    # Only tables that hold the images themselves can vouch that those are unchanged.
    embedded = all(
        isinstance(first.image, bytes)
        for file in files
        for first in islice(_rows(file, headings), 1)
    )

    def examples() -> Iterator[Example]:
        for example in (each for file in files for each in _rows(file, headings)):
            if embedded and not isinstance(example.image, bytes):
                raise UserError(f"{example.file} holds a path, where other rows hold images.")
            yield example

    return Listing(examples, files if embedded else (), repr(headings))


def _rows(path: Path, headings: Headings) -> Iterator[Example]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        table = pyarrow.parquet.ParquetFile(path)
        names = table.schema_arrow.names
        found = column_positions(
            path,
            [heading(name) for name in names],
            columns_for(headings) | optional_columns(headings),
        )
        if not found.keys() >= {"path", "label"}:
            raise UserError(
                f"{path} needs an image and a label column, and has {listed(names)}. {NAME_THEM}"
            )
        columns = {key: names[position] for key, position in found.items()}
        classes = _class_names(table.schema_arrow.metadata, columns["label"])
        finder = Finder(path.parent)
        batches = table.iter_batches(64, columns=list(columns.values()))
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            where = f"{path.name}, row {number}"
            image, label = row[columns["path"]], row[columns["label"]]
            if isinstance(image, dict):  # Hugging Face's image type
                image = image.get("bytes") or image.get("path")
            if image is None or label is None or (classes and not 0 <= label < len(classes)):
                raise UserError(f"{where} lacks its image or its label.")
            said = {key: str(row[columns[key]]) for key in PART_COLUMN if key in found}
            yield Example(
                classes[label] if classes else str(label),
                where,
                finder.find(image, str(label), None) if isinstance(image, str) else image,
                stated_part(said | {"where": where}) or part_in_name(path),
                group=None if (group := row.get(columns.get("group"))) is None else str(group),
            )
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable parquet file: {error}") from None


def _class_names(metadata: dict[bytes, bytes] | None, column: str) -> Any:
    """Hugging Face stores labels as numbers, and their names in the file's metadata."""
    about = json.loads((metadata or {}).get(b"huggingface", b"{}"))
    return about.get("info", {}).get("features", {}).get(column, {}).get("names")
