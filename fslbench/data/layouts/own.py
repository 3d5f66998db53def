"""Finds out how a user's folder is laid out."""

from pathlib import Path

from fslbench.data.layouts import features, folders, lists, parquet
from fslbench.data.listing import PART_NAMES, Headings, Listing, part_in_name
from fslbench.support.console import warn
from fslbench.support.errors import UserError, listed

FOLDERS_AS_LABELS = "folder"  # for `label_column`
LIST_FOLDERS = ("split", "splits")


def read_folder(root: Path, headings: Headings) -> Listing | None:
    """Lists come first, as they may give other classes than the folders suggest."""
    for folder in (root, *(each for each in folders.subfolders(root) if each.name in LIST_FOLDERS)):
        if listing := _from_lists(folder, headings):
            return _with_unlisted_splits(listing, root)
    tables = [Path(file) for file in folders.files_in(root, ".parquet")]
    return (
        parquet.read_parquet(tables, headings)
        or _from_split_folders(root, headings)
        or _from_class_folders(root, headings)
        or features.read_feature_files(features.feature_files_in(root), headings)
    )


def _from_lists(folder: Path, headings: Headings, part: str | None = None) -> Listing | None:
    if headings.label == FOLDERS_AS_LABELS:
        return None
    found = lists.lists_in(folder, headings, part)
    if not headings.named:
        for each in found:
            lists.refuse_if_folders_disagree(each)
    listing = lists.read_lists(found)
    # A list that only repeats the class folders adds nothing, and may lack their newer images.
    if listing and all(
        example.part == part
        and example.file.rpartition("/")[0] == example.label
        and not example.group
        for example in listing.examples()
    ):
        return folders.read_class_folders(folder, part)
    return listing


def _with_unlisted_splits(listing: Listing, root: Path) -> Listing:
    """A list may label only some splits, as `train.csv` does beside the class folders of `test`."""
    splits = [each for each in folders.subfolders(root) if each.name.lower() in PART_NAMES]
    listed_parts = {example.part for example in listing.examples()} if splits else {None}
    unlisted = [each for each in splits if not listed_parts & {None, part_in_name(each)}]
    others = [found for each in unlisted if (found := _from_split_folder(each, Headings()))]
    return _joined([listing, *others])


def _joined(listings: list[Listing]) -> Listing:
    return Listing(lambda: (example for each in listings for example in each.examples()))


def _from_class_folders(root: Path, headings: Headings, part: str | None = None) -> Listing | None:
    # Hugging Face lets any folder have a list of its own.
    inner = [] if headings.label == FOLDERS_AS_LABELS else sorted(root.glob("*/metadata.*"))
    if found := [each for path in inner if (each := lists.image_list(path, headings, part))]:
        labelled = {each.path.parent for each in found}
        if lacking := [each.name for each in folders.class_folders(root) if each not in labelled]:
            raise UserError(
                f"{found[0].path} gives labels, but {listed(lacking, 3)} has no such list."
            )
        return lists.read_lists(found)
    listing = folders.read_class_folders(root, part)
    if listing and headings.named and headings.label != FOLDERS_AS_LABELS:
        raise UserError(f"No list in {root} has the columns {listed(headings.named)}.")
    return listing


def _from_split_folders(root: Path, headings: Headings) -> Listing | None:
    children = folders.class_folders(root)
    parts = [child for child in children if child.name.lower() in PART_NAMES]
    worded = [child for child in children if part_in_name(child)]  # such as train_images
    if len(set(map(part_in_name, worded))) >= max(2, len(children) - 1):
        parts = worded
    if len(parts) == 1 < len(children) and folders.images_in(parts[0]):
        return None  # CIFAR-100 has a class called "train".
    if not parts:
        return None
    if others := [
        each.name for each in children if each not in parts and folders.images_below(each)
    ]:
        raise UserError(
            f"{root} mixes split folders ({listed(part.name for part in parts)}) with others "
            f"({listed(others)}). Move the others out, or into a split."
        )
    found = {folder.name: _from_split_folder(folder, headings) for folder in parts}
    labelled = [listing for listing in found.values() if listing]
    unlabelled = listed(name for name, listing in found.items() if not listing)
    if not labelled:
        raise UserError(
            f"The split folders of {root} ({unlabelled}) hold no labels. Put each class's images "
            "into a folder of its own there, or list them in a CSV of path and label."
        )
    if unlabelled:
        warn(f"These split folders of {root} hold no labels, so they are not used: {unlabelled}.")
    return _joined(labelled)


def _from_split_folder(folder: Path, headings: Headings) -> Listing | None:
    part = part_in_name(folder)
    if listing := _from_lists(folder, headings, part):
        return listing
    inner = folders.subfolders(folder)
    if [each.name for each in inner] in (["images"], [folder.name]):  # a wrapper, and no class
        folder = inner[0]
    return _from_class_folders(folder, headings, part)
