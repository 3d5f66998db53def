"""Files beside the images that are no readable list. One that may hold their labels is refused."""

import re
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from fslbench.data.layouts.finder import Finder
from fslbench.data.layouts.rows import NAME_THEM
from fslbench.data.listing import PART_NAMES
from fslbench.support.errors import UserError
from fslbench.support.files import read_text

FIRST_BYTES, MOST_ROWS = 2**20, 1000  # by which a file is judged
OR_FOLDERS = "If the folders are the classes, move it away or give --protocol label_column=folder."


def refuse_if_list(path: Path) -> None:
    finder = Finder(path.parent)
    if not _names_images(path, finder) or width(path) < 2 or _adds_no_labels(path, finder):
        return
    if path.suffix.lower() == ".xlsx":
        raise UserError(f"{path} names these images. Save it as 'CSV UTF-8', or move it away.")
    start = next(filter(str.strip, read_text(path).splitlines()))[:100]
    raise UserError(
        f"{path} names these images, but has no header row with the columns 'path' and 'label'. It "
        f"starts: {start}\n{NAME_THEM} {OR_FOLDERS}"
    )


def width(path: Path) -> int:
    """The most cells in one of its lines."""
    return (
        3 if path.suffix.lower() in (".json", ".xlsx") else max(map(len, _cells(path)), default=0)
    )


def _names_images(path: Path, finder: Finder) -> bool:
    words = re.split(r"[\s,;:|\"'<>\[\]{}]+", _start_of(path))
    names = {word.rpartition("/")[2] for word in words}
    images = {inner for found in finder.by_name.values() for inner in found}
    # A bare number is a file's name only where no other file has it.
    named = {
        inner
        for name, found in finder.by_name.items()
        if name.split()[-1:] and name.split()[-1] in names and (len(found) == 1 or "." in name)
        for inner in found
    }
    return len(named) >= max(2, min(len(images) / 2, 1000))


def _adds_no_labels(path: Path, finder: Finder) -> bool:
    """Whether the images lie in class folders, within which no column divides them further."""
    every = {inner.parent.name for found in finder.by_name.values() for inner in found}
    if path.suffix.lower() in (".json", ".xlsx") or len(every - PART_NAMES.keys()) < 2:
        return False
    folders, rows = [], []
    for cells in _cells(path):
        found = next(filter(None, (finder.matches(cell) for cell in cells if "." in cell)), [])
        if len(found) == 1:
            folders.append(found[0].parent.name)
            rows.append(cells)
    return len(rows) > 1 and not any(
        len(set(column)) <= len(rows) / 2
        and not {cell.lower() for cell in column} <= PART_NAMES.keys()
        and len(set(zip(folders, column, strict=True))) > len(set(folders))
        for column in zip(*rows, strict=False)
    )


def _cells(path: Path) -> list[list[str]]:
    """Those of some lines, spread evenly."""
    separator = {".txt": r"[,;\t ]+", ".jsonl": "[,:]"}.get(path.suffix.lower(), r"[,;\t]")
    lines = _start_of(path).splitlines()
    chosen = lines[:: 1 + len(lines) // MOST_ROWS]
    return [[cell.strip('" {}') for cell in re.split(separator, line.strip())] for line in chosen]


def _start_of(path: Path) -> str:
    """As text, however it is encoded: enough to find files' names in."""
    if path.suffix.lower() == ".xlsx":
        try:
            with ZipFile(path) as book:
                sheets = filter(re.compile("sharedStrings|/sheet").search, book.namelist())
                content = b"".join(book.open(name).read(FIRST_BYTES) for name in sheets)
        except BadZipFile:
            return ""
    else:
        with path.open("rb") as file:
            content = file.read(FIRST_BYTES)
    return content.replace(b"\0", b"").decode(errors="replace").replace("\\", "/")
