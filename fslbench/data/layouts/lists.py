"""Lists that name images and their labels. One that can't be read is refused, never ignored."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from fslbench.data.layouts.finder import Finder
from fslbench.data.layouts.folders import files_in
from fslbench.data.layouts.rows import IDS, LIST_SUFFIXES, NAME_THEM, Rows, rows_of
from fslbench.data.listing import Example, Headings, Listing, part_in_name, part_named
from fslbench.support.errors import UserError, listed
from fslbench.support.files import read_text

FIRST_ROWS, FIRST_BYTES = 20, 2**20  # by which a list is judged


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
    if len(lists) > 1 and (None in parts or len(set(parts)) < len(parts)):
        names = listed(each.path.name for each in lists)
        raise UserError(f"{folder} holds several lists of images ({names}). Give the path of one.")
    for path in (path for path, each in found.items() if not each):
        # Beside a list that was read, only another split's labels can be missed.
        rival = lists and part_in_name(path) not in (None, *parts)
        if not lists or (rival and _width(path) >= _width(lists[0].path)):
            refuse_if_list(path)
    return lists


def read_lists(lists: Sequence[ImageList]) -> Listing | None:
    finders = {each.path.parent: Finder(each.path.parent) for each in lists}

    def examples(of: ImageList) -> Iterator[Example]:
        for row in of.rows():
            part = part_named(row["split"], row["where"]) if "split" in row else of.part
            file = row["path"].replace("\\", "/")
            path = finders[of.path.parent].find(file, row["label"], part)
            yield Example(row["label"], file, path, part)

    for each in lists:
        first = next(examples(each), None)
        if first and not any(os.path.isfile(example.image) for example in examples(each)):
            raise UserError(
                f"None of the files that {each.path} lists was found, such as '{first.file}'. They "
                f"were looked for in {each.path.parent}, below it and in ../images."
            )
    return Listing(lambda: (e for each in lists for e in examples(each))) if lists else None


def refuse_if_list(path: Path) -> None:
    """Refuse a file that names the images near it, and says more of them than their folders do."""
    text = _start_of(path)
    words = {
        word.rpartition("/")[2]
        for word in re.split(r"[\s,;:|\"'<>\[\]{}]+", text.replace("\\", "/"))
    }
    index = Finder(path.parent).by_name
    images = {inner for found in index.values() for inner in found}
    # A bare number is a file's name only where no other file has it.
    named = {
        inner
        for name, found in index.items()
        if name.split()[-1:] and name.split()[-1] in words and (len(found) == 1 or "." in name)
        for inner in found
    }
    if len(named) < max(2, min(len(images) / 2, 1000)) or _width(path) < 2:
        return
    folders = {inner.parent.name for inner in named}
    if _width(path) == 2 and len(folders) > 1 and all(name and name in text for name in folders):
        return  # It only repeats the class folders.
    if path.suffix.lower() == ".xlsx":
        raise UserError(f"{path} names these images. Save it as 'CSV UTF-8', or move it away.")
    start = next(filter(str.strip, read_text(path).splitlines()))[:100]
    raise UserError(
        f"{path} names these images, but has no header row with the columns 'path' and 'label'. It "
        f"starts: {start}\n{NAME_THEM} If the folders are the classes, give label_column=folder."
    )


def _candidates(folder: Path) -> list[Path]:
    paths = map(Path, files_in(folder, *LIST_SUFFIXES, ".xlsx"))
    # Kaggle's example of an answer has made-up labels.
    return [path for path in paths if "submission" not in path.name.lower()]


def _start_of(path: Path) -> str:
    """As text, however it is encoded: enough to find files' names in."""
    if path.suffix.lower() == ".xlsx":
        try:
            with ZipFile(path) as book:
                sheets = [
                    name for name in book.namelist() if re.search("sharedStrings|/sheet", name)
                ]
                content = b"".join(book.open(name).read(FIRST_BYTES) for name in sheets)
        except BadZipFile:
            return ""
    else:
        with path.open("rb") as file:
            content = file.read(FIRST_BYTES)
    return content.replace(b"\0", b"").decode(errors="replace")


def _width(path: Path) -> int:
    """The most cells in one of its first lines."""
    if path.suffix.lower() in (".json", ".xlsx"):
        return 3
    separator = r"[,;\t ]+" if path.suffix.lower() == ".txt" else r"[,;\t]"
    lines = _start_of(path).splitlines()[:FIRST_ROWS]
    return max((len(re.split(separator, line.strip())) for line in lines), default=0)
