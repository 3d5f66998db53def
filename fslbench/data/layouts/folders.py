"""Class folders, either at the top or under train, val and test."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from fslbench.data.listing import PART_NAMES, Example, Listing
from fslbench.support.console import warn
from fslbench.support.errors import UserError, listed

# HEIC and camera raw files can't be decoded. They are here to be named, not silently skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif", ".jp2", ".dng", ".cr2", ".nef"),
)
_NEVER_IMAGES = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".aae")
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's contents by name, without what operating systems leave there."""
    with os.scandir(folder) as scan:
        found = [entry for entry in scan if entry.name[0] != "."]
    return sorted(
        (entry for entry in found if entry.name not in _SYSTEM_FOLDERS), key=lambda e: e.name
    )


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def files_in(folder: Path, *suffixes: str) -> list[str]:
    return [
        entry.path
        for entry in entries(folder)
        if entry.name.lower().endswith(suffixes) and not entry.is_dir()
    ]


def images_in(folder: Path) -> list[str]:
    return files_in(folder, *IMAGE_SUFFIXES)


def read_known_classes(root: Path, classes: Collection[str]) -> Listing | None:
    """The folders named after a benchmark's classes, at the top or under its usual folders."""
    usual = {*PART_NAMES, "images_background", "images_evaluation"}
    tops = [root, *(folder for folder in subfolders(root) if folder.name.lower() in usual)]
    folders = [
        (name, top / name) for top in tops for name in sorted(classes) if (top / name).is_dir()
    ]
    # CIFAR-100 has a class called "train", so a name alone proves nothing.
    if not any(images_in(folder) for _, folder in folders):
        return None
    return Listing(lambda: (e for name, folder in folders for e in _examples(root, folder, name)))


def read_class_folders(root: Path) -> Listing | None:
    """A user's own class folders. Anything that would lose or mislabel an image is refused."""
    # `fslbench run --dataset .` leaves its results among the classes.
    children = [each for each in subfolders(root) if each.name != "results" or images_in(each)]
    parts = [
        child
        for child in children
        if child.name.lower() in PART_NAMES and subfolders(child) and not images_in(child)
    ]
    if parts and len(parts) < len(children):
        others = listed(child.name for child in children if child not in parts)
        raise UserError(
            f"{root} mixes split folders ({listed(part.name for part in parts)}) with others "
            f"({others}). Move the others out, or into a split."
        )
    folders = [folder for part in parts for folder in subfolders(part)] or children
    if not folders or (not parts and len(folders) == 1 and not images_in(folders[0])):
        return None
    for folder in folders:
        _check_class_folder(folder)
    for entry in (entry for top in parts or [root] for entry in entries(top)):
        if entry.is_symlink() and not os.path.exists(entry):
            raise UserError(f"The link {entry.path} leads nowhere. Repair it or remove it.")
    skipped = {
        "are in no class folder": images_in(root),
        "have no image's extension": [file for each in folders for file in _other_files(each)],
    }
    for reason, files in skipped.items():
        if files:
            names = listed((os.path.relpath(file, root) for file in files), 5)
            warn(f"These files {reason}, so they are not used: {names}.")

    def examples() -> Iterator[Example]:
        for folder in folders:
            part = PART_NAMES[folder.parent.name.lower()] if parts else None
            yield from _examples(root, folder, folder.name, part)

    return Listing(examples)


def _other_files(folder: Path) -> list[str]:
    known = (*IMAGE_SUFFIXES, *_NEVER_IMAGES)
    return [file for file in files_in(folder, "") if not file.lower().endswith(known)]


def _check_class_folder(folder: Path) -> None:
    if nested := [inner for inner in subfolders(folder) if images_in(inner) or subfolders(inner)]:
        raise UserError(
            f"{folder} holds further folders ({listed((inner.name for inner in nested), 3)}), so "
            "it could be one class or several. Put each class's images straight into one folder, "
            "or list them in a CSV of path and label."
        )
    if not images_in(folder):
        raise UserError(f"The class folder {folder} holds no images. Fill it or remove it.")


def _examples(root: Path, folder: Path, label: str, part: str | None = None) -> Iterator[Example]:
    prefix = folder.relative_to(root).as_posix()
    for file in images_in(folder):
        yield Example(label, f"{prefix}/{os.path.basename(file)}", file, part)
