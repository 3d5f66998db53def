"""Finds the files that a list names, which seldom lie exactly where it says."""

import os
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from fslbench.data.layouts.folders import images_below
from fslbench.data.listing import part_in_name
from fslbench.support.errors import UserError, listed


class Finder:
    """Looks beside a list, in the usual folders, and then anywhere below it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._base = ""  # where the latest search ended, as the next file will be there too

    def find(self, file: str, label: str, part: str | None) -> str:
        """The file's path. If it is nowhere, the path at which it would be."""
        if self._base and os.path.isfile(path := os.path.join(self._base, file)):
            return path
        for base in ("", "images", label, f"images/{label}", f"train/{label}", "../images"):
            name = os.path.join(base, file)
            for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
                if os.path.isfile(path := os.path.join(self.folder, spelling)):
                    return path
        found = self.matches(file)
        for hint in (
            lambda inner: label in inner.parent.parts,
            lambda inner: _part_of(inner) == part,
        ):
            found = list(filter(hint, found)) or found
        if len(found) > 1:
            raise UserError(
                f"'{file}' could be {listed(found, 3)} in {self.folder}. List its path."
            )
        path = os.path.join(self.folder, found[0] if found else file)
        # Only in a folder that alone holds images: elsewhere the next file may be ambiguous.
        if (
            found
            and "/" in file
            and path.endswith(f"/{file}")
            and self._common.startswith(path[: -len(file)])
        ):
            self._base = path[: -len(file)]
        return path

    @cached_property
    def _common(self) -> str:
        images = {str(inner.parent) for found in self.by_name.values() for inner in found}
        return os.path.join(self.folder, os.path.commonpath(images), "")

    def matches(self, file: str) -> list[PurePosixPath]:
        """The images whose path ends as this one does. Its extension may be left out."""
        wanted = PurePosixPath(normalize("NFC", file))
        depths = {
            inner: _shared_folders(wanted, _spelt(inner))
            for inner in self.by_name.get(wanted.name, ())
        }
        # A path from another machine shares only its end with ours.
        deepest = max(depths.values(), default=0)
        enough = deepest or not wanted.parent.parts or wanted.is_absolute()
        return [inner for inner, depth in depths.items() if depth == deepest and enough]

    @cached_property
    def by_name(self) -> dict[str, list[PurePosixPath]]:
        """Each image below the folder, under its name with and without the extension."""
        index = defaultdict(list)
        beside = self.folder / "../images"
        for file in images_below(self.folder) or (images_below(beside) if beside.is_dir() else ()):
            inner = PurePosixPath(Path(os.path.relpath(file, self.folder)).as_posix())
            index[_spelt(inner).name].append(inner)
            index[_spelt(inner).stem].append(inner)
        return index


def _shared_folders(first: PurePosixPath, second: PurePosixPath) -> int:
    """How many folders two files' paths have in common, counted from their ends."""
    equal = map(eq, first.parent.parts[::-1], second.parent.parts[::-1], strict=False)
    return len(list(takewhile(bool, equal)))


def _spelt(path: PurePosixPath) -> PurePosixPath:
    return PurePosixPath(normalize("NFC", str(path)))


def _part_of(inner: PurePosixPath) -> str | None:
    return part_in_name(Path(inner.parts[0]))
