"""The rows of a list of images, in each of the forms that such lists take."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from fslbench.data.layouts import coop
from fslbench.data.layouts.folders import IMAGE_SUFFIXES, files_in, images_in
from fslbench.data.listing import PART_NAMES, Headings, part_in_name, part_named
from fslbench.data.sheets import Columns, column_positions, find_header, heading, read_rows
from fslbench.support.errors import UserError, listed
from fslbench.support.files import read_lines, read_text

PATHS = ("path", "file", "filename", "filepath", "image", "img", "imagename", "imagepath")
IDS = ("id", "imageid", "imgid")  # They name the files only where no other column does.
LABELS = ("label", "labels", "class", "classname", "category", "finelabel")
PART_COLUMN = {
    name: (name,) for name in ("split", "set", "subset", "partition", "phase", "dataset")
}
GROUPS = ("group", "groupid")
CSV_SUFFIXES = (".csv", ".tsv")
LIST_SUFFIXES = (*CSV_SUFFIXES, ".jsonl", ".json", ".txt")
NAME_THEM = "Name the columns with --protocol path_column=NAME --protocol label_column=NAME."
Row = dict[str, str]  # path, label, where, and perhaps split and group
Rows = Callable[[], Iterator[Row]]


def columns_for(headings: Headings, paths: tuple[str, ...] = PATHS) -> dict[str, tuple[str, ...]]:
    return {
        "path": (heading(headings.path),) if headings.path else paths,
        "label": (heading(headings.label),) if headings.label else LABELS,
    }


def optional_columns(headings: Headings) -> dict[str, tuple[str, ...]]:
    groups = (heading(headings.group),) if headings.group else GROUPS
    return PART_COLUMN | ({"group": groups} if headings.groups else {})


def stated_part(row: Row) -> str | None:
    """Other headings than "split" may mean other things, so they count only with a split's name."""
    if "split" in row:
        return part_named(row["split"], row["where"])
    return next(filter(None, (PART_NAMES.get(row.get(k, "").lower()) for k in PART_COLUMN)), None)


def rows_of(path: Path, headings: Headings, paths: tuple[str, ...] = PATHS) -> Rows | None:
    """None for a file that is no list of images with labels, by these headings."""
    columns, suffix = columns_for(headings, paths), path.suffix.lower()
    optional = optional_columns(headings)
    if suffix in CSV_SUFFIXES:
        if find_header(path, columns):
            return partial(read_rows, path, columns, optional)
        return None if headings.label else _one_hot(path, columns, optional)
    if suffix == ".jsonl":
        return _json_lines(path, columns, optional)
    if coop.is_image_split(path):
        return partial(iter, coop.read_image_split(path))
    if suffix == ".json":
        return _closer_look(path)
    if path.name == "val_annotations.txt":
        return partial(_tiny_imagenet, path)
    return _split_texts(path) if suffix == ".txt" and not headings.named else None


def _one_hot(path: Path, columns: Columns, optional: Columns) -> Rows | None:
    """A column for each class, as Roboflow and ISIC export."""
    if not (header := find_header(path, {"path": columns["path"]})):
        return None
    others = {*columns["path"], *PART_COLUMN, *GROUPS, *optional.get("group", ()), ""}
    classes = {f"={cell}": [heading(cell)] for cell in header.cells if heading(cell) not in others}
    sheet = partial(read_rows, path, {"path": columns["path"]}, {**classes, **optional})
    ticks = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
    first = next(sheet(), {})
    if len(classes) < 2 or not all(first.get(key, "").lower() in ticks for key in classes):
        return None

    def rows() -> Iterator[Row]:
        for row in sheet():
            marked = [key[1:] for key in classes if ticks.get(row[key].lower(), True)]
            if len(marked) != 1:
                found = listed(marked, 4) or "no class"
                raise UserError(f"{row['where']}: an image needs one class, and this has {found}.")
            yield row | {"label": marked[0]}

    return rows


def _json_lines(path: Path, columns: Columns, optional: Columns) -> Rows | None:
    """An object on each line, as in Hugging Face's `metadata.jsonl`."""

    def objects() -> Iterator[tuple[str, dict[str, Any]]]:
        for number, line in enumerate(read_lines(path), 1):
            where = f"{path}, line {number}"
            if line.strip():
                entry = _parsed(line, where)
                if not isinstance(entry, dict):
                    raise UserError(f"{where} is not a JSON object.")
                at = column_positions(path, list(map(heading, entry)), {**columns, **optional})
                yield where, {key: list(entry.values())[place] for key, place in at.items()}

    def rows() -> Iterator[Row]:
        for where, entry in objects():
            for key in columns:
                if not isinstance(entry.get(key), str | int) or entry[key] == "":
                    raise UserError(f"{where}: the {key} must be one name or number.")
            yield {k: str(v) for k, v in entry.items() if v is not None} | {"where": where}

    return rows if next(objects(), ("", {}))[1].keys() >= columns.keys() else None


def _closer_look(path: Path) -> Rows | None:
    """CloserLookFewShot's `base.json`, `val.json` and `novel.json`."""
    if b'"image_names"' not in path.read_bytes():
        return None
    content = _parsed(read_text(path), str(path))
    try:
        names, files = content["label_names"], content["image_names"]
        labels = [names[number] for number in content["image_labels"]]
        found = [
            {"path": str(file), "label": str(label), "where": str(path)}
            for file, label in zip(files, labels, strict=True)
        ]
    except LookupError, TypeError, ValueError:
        raise UserError(
            f"{path} needs image_names, as many image_labels, and label_names for those numbers."
        ) from None
    return lambda: iter(found)


def _split_texts(path: Path) -> Rows | None:
    """`train.txt` and `test.txt`. A line has a class folder, or a path and perhaps a number."""
    parts = {part_in_name(Path(file)) for file in files_in(path.parent, ".txt")} - {None}
    if len(parts) < 2 or path.stem.lower() not in PART_NAMES:
        return None
    found = []  # path, folder, number
    for line in filter(None, map(str.strip, read_lines(path))):
        file, _, number = line.rpartition(" ") if line.split()[-1].isdigit() else (line, "", "")
        if os.path.isdir(path.parent / line):
            names = map(os.path.basename, images_in(path.parent / line))
            found += [(f"{line}/{name}", line, "") for name in names]
        elif file.lower().endswith(IMAGE_SUFFIXES):
            found.append((file, PureWindowsPath(file).parent.name, number))
        else:
            return None
    # Names are better than numbers, where they say the same.
    folders, pairs = {each[1] for each in found}, {each[1:] for each in found}
    by_folder = len(pairs) == len(folders) and "" not in folders
    rows = [
        {"path": file, "label": folder if by_folder else number, "where": str(path)}
        for file, folder, number in found
    ]
    return (lambda: iter(rows)) if rows and all(row["label"] for row in rows) else None


def _tiny_imagenet(path: Path) -> Iterator[Row]:
    for number, cells in enumerate(map(str.split, read_lines(path)), 1):
        if len(cells) >= 2:
            yield {"path": cells[0], "label": cells[1], "where": f"{path}, line {number}"}


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{where} is not valid JSON: {error}.") from None
