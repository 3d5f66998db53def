"""Lists that name images and their labels. One that can't be read is refused, never ignored."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from fslbench.data.layouts import coop
from fslbench.data.layouts.finder import Finder
from fslbench.data.layouts.folders import files_in, images_below
from fslbench.data.layouts.rows import IDS, LIST_SUFFIXES, Row, Rows, rows_of, stated_part
from fslbench.data.layouts.side_files import OR_FOLDERS, refuse_if_list, width
from fslbench.data.listing import (
    PART_NAMES,
    Example,
    Headings,
    Listing,
    part_in_name,
    refuse_rivals,
)
from fslbench.support.errors import UserError, counted, listed

FIRST_ROWS = 20  # by which a list is judged


class ImageList(NamedTuple):
    path: Path
    rows: Rows
    part: str | None


def image_list(path: Path, headings: Headings, part: str | None = None) -> ImageList | None:
    rows = rows_of(path, headings)
    if rows is None and (by_id := rows_of(path, headings, IDS)):
        # A table of class numbers and names has these columns too.
        finder = Finder(path.parent)
        if all(len(finder.matches(row["path"])) in (1, 2) for row in islice(by_id(), FIRST_ROWS)):
            rows = by_id
    return rows and ImageList(path, rows, part or part_in_name(path))


def lists_in(folder: Path, headings: Headings, part: str | None = None) -> list[ImageList]:
    """The folder's lists of images: one in all, or one for each split."""
    found = {path: image_list(path, headings, part) for path in _candidates(folder)}
    lists = [each for each in found.values() if each]
    parts = [each.part for each in lists]
    refuse_rivals([each.path for each in lists], parts, "lists of images")
    for path in (path for path, each in found.items() if not each):
        # Beside a list that was read, only another split's labels can be missed.
        rival = lists and part_in_name(path) not in (None, *parts)
        if not lists or (rival and width(path) >= width(lists[0].path)):
            refuse_if_list(path)
    return lists


def read_coop(path: Path, folder: Path) -> Listing | None:
    """The images in a folder that a split file names. None if they are in an archive there."""
    if not images_below(folder):
        return None
    return read_lists([ImageList(path, partial(iter, coop.read_image_split(path)), None)], folder)


def read_lists(lists: Sequence[ImageList], folder: Path | None = None) -> Listing | None:
    """The images are looked for in `folder`, or else beside each list."""
    finders = {each.path.parent: Finder(folder or each.path.parent) for each in lists}

    def examples(of: ImageList) -> Iterator[Example]:
        by_folder = not of.part and all(map(_part_in_path, of.rows()))
        for row in of.rows():
            part = stated_part(row) or (_part_in_path(row) if by_folder else of.part)
            file = row["path"].replace("\\", "/")
            path = finders[of.path.parent].find(file, row["label"], part)
            yield Example(row["label"], file, path, part, group=row.get("group") or None)

    for each in lists:
        first = next(examples(each), None)
        if first and not any(os.path.isfile(example.image) for example in examples(each)):
            raise UserError(
                f"None of the files that {each.path} lists was found, such as '{first.file}'. They "
                f"were looked for in {folder or each.path.parent}, below it and in ../images."
            )
        if coop.is_image_split(each.path) and (
            missing := [e.file for e in examples(each) if not os.path.isfile(e.image)]
        ):
            raise UserError(
                f"{each.path} names {counted(len(missing), 'missing image')}: {listed(missing, 3)}."
            )
    return Listing(lambda: (e for each in lists for e in examples(each))) if lists else None


def refuse_if_folders_disagree(of: ImageList) -> None:
    """A list of bare names, of images in folders that could as well be the classes."""
    finder, pairs = Finder(of.path.parent), set()
    for row in of.rows():
        if PureWindowsPath(row["path"]).parent.name:
            return
        folder = Path(finder.find(row["path"], row["label"], of.part)).parent
        if folder.parent == of.path.parent and folder.name.lower() not in (*PART_NAMES, "images"):
            pairs.add((folder.name, row["label"]))
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    if len(folders) > 1 and len(pairs) > min(len(folders), len(labels)):
        raise UserError(
            f"{of.path} gives other classes ({listed(sorted(labels), 3)}) than the folders do "
            f"({listed(sorted(folders), 3)}). For its classes, give its own path. {OR_FOLDERS}"
        )


def _part_in_path(row: Row) -> str | None:
    """A class may be called "train" too."""
    folders = row["path"].replace("\\", "/").split("/")[:-1]
    parts = [PART_NAMES.get(name.lower()) for name in folders if name != row["label"]]
    return next(filter(None, reversed(parts)), None)


def _candidates(folder: Path) -> list[Path]:
    paths = map(Path, files_in(folder, *LIST_SUFFIXES, ".xlsx"))
    # Kaggle's example of an answer has made-up labels.
    return [path for path in paths if "submission" not in path.name.lower()]
