"""Class folders, and the files in folders."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from fslbench.data.listing import PART_NAMES, Example, Listing
from fslbench.support.console import warn
from fslbench.support.errors import UserError, counted, listed

# Camera raw files can't be decoded. They are here to be named, not silently skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif", ".jp2", ".dng", ".cr2", ".nef"),
)
_NEVER_IMAGES = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".jsonl", ".xml", ".xmp", ".aae")
NO_EXTENSION = "have no image's extension"
DEEPEST = 4  # levels of folders in which a listed file is looked for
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


def images_below(folder: Path, levels: int = DEEPEST) -> list[str]:
    readable = [each for each in subfolders(folder) if os.access(each, os.R_OK)] if levels else []
    return images_in(folder) + [
        file for each in readable for file in images_below(each, levels - 1)
    ]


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


def class_folders(root: Path) -> list[Path]:
    # `fslbench run --dataset .` leaves its results among the classes.
    return [each for each in subfolders(root) if each.name != "results" or images_in(each)]


def read_class_folders(root: Path, part: str | None = None) -> Listing | None:
    """A user's own class folders. Anything that would lose or mislabel an image is refused."""
    children = class_folders(root)
    if not children or (not part and len(children) == 1 and not images_in(children[0])):
        return None
    folders = {folder.name: _holder_of_images(folder) for folder in children}
    for entry in entries(root):
        if entry.is_symlink() and not os.path.exists(entry):
            raise UserError(f"The link {entry.path} leads nowhere. Repair it or remove it.")
    warn_unused("are in no class folder", images_in(root), root)
    warn_unused(
        NO_EXTENSION, [file for each in folders.values() for file in other_files(each)], root
    )
    top = root.parent if part else root
    return Listing(
        lambda: (e for name, folder in folders.items() for e in _examples(top, folder, name, part))
    )


def other_files(folder: Path) -> list[str]:
    """Those that may be images, and don't have an image's extension."""
    known = (*IMAGE_SUFFIXES, *_NEVER_IMAGES)
    return [file for file in files_in(folder, "") if not file.lower().endswith(known)]


def warn_unused(reason: str, files: list[str], root: Path) -> None:
    if files:
        names = listed((os.path.relpath(file, root) for file in files), 5)
        warn(f"These files {reason}, so they are not used: {names}.")


def _holder_of_images(folder: Path) -> Path:
    """The class folder, or its `images/` as in Tiny ImageNet."""
    nested = [inner for inner in subfolders(folder) if images_in(inner) or subfolders(inner)]
    if [inner.name for inner in nested] == ["images"] and not images_in(folder):
        return _holder_of_images(nested[0])
    if nested:
        raise UserError(
            f"{folder} holds further folders ({listed((inner.name for inner in nested), 3)}), so "
            "it could be one class or several. Put each class's images straight into one folder, "
            "or list them in a CSV of path and label."
        )
    if images_in(folder):
        return folder
    if kinds := Counter(Path(file).suffix or "extensionless" for file in other_files(folder)):
        found = listed((counted(count, f"{kind} file") for kind, count in kinds.most_common()), 3)
        raise UserError(
            f"The class folder {folder} holds {found}. Convert them, as to PNG or TIFF."
        )
    raise UserError(f"The class folder {folder} holds no images. Fill it or remove it.")


def _examples(root: Path, folder: Path, label: str, part: str | None = None) -> Iterator[Example]:
    prefix = folder.relative_to(root).as_posix()
    for file in images_in(folder):
        yield Example(label, f"{prefix}/{os.path.basename(file)}", file, part)
