"""The contract for datasets, and the dataset that a user's own path or object becomes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fslbench.data.archives import Archives, is_archive
from fslbench.data.download import Download
from fslbench.data.layouts import arrays, coop, features, folders, lists, parquet, rows, side_files
from fslbench.data.layouts.own import read_folder
from fslbench.data.listing import Headings, Listing
from fslbench.support.errors import UserError
from fslbench.support.files import name_of_dataset, read_text
from fslbench.support.fingerprint import checksum

SEARCH_DEPTH = 3


class Dataset:
    """A source of labelled images.

    A subclass with no files overrides `generate`. One with files names its `downloads` or is
    given a `--source`, and overrides `read` unless they lie in a common layout.
    """

    name: str  # for `--dataset`
    image_size = 84  # unless the backbone or the protocol asks for another
    native_size: int | None = None  # images are no larger than this
    channels = 3
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    characters = False  # if so, a mirror image is not the same class
    rotations = False  # whether each quarter turn of a class is a class of its own
    generated = False  # whether tables call it a generated demo set
    own = False  # a user's data, whose near-duplicates count once and whose intervals count images
    splits: Mapping[str, Path] = {}  # split files by name; the first is the default
    complete_size: int | None = None  # a copy with another number of images is marked partial
    downloads: tuple[Download, ...] = ()  # its files on the web
    terms = ""  # shown when downloading
    class_names: Mapping[str, str] = {}  # readable names, for the labels that are none
    prompt = "a photo of a {}."  # for methods that use class names
    image_split: str | None = None  # the name of the split that its examples' parts make up
    headings = Headings()
    split_file: Path | None = None  # a user's split of the images, in CoOp's form

    @property
    def shape(self) -> tuple[int, int]:
        """Its channels and its usual image size."""
        return self.channels, self.image_size

    def generate(self) -> Listing | None:
        """The examples of a dataset that needs no files."""
        return None

    def read(self, folder: Path) -> Listing | None:
        """The examples in this folder, or None if the dataset is not right there."""
        return read_folder(folder, self.headings)

    def read_in(self, folder: Path) -> Listing | None:
        """As `read`, unless a split file says which images there are."""
        if self.split_file is None:
            return self.read(folder)
        return lists.read_coop(self.split_file, folder)

    def read_file(self, file: Path) -> Listing | None:
        """The examples in a file that is not an archive."""
        suffix = file.suffix.lower()
        if suffix in features.FEATURE_SUFFIXES:
            return features.read_feature_files([file], self.headings)
        if suffix == ".parquet":
            return parquet.read_parquet([file], self.headings)
        if suffix not in rows.LIST_SUFFIXES:
            return None
        if found := lists.image_list(file, self.headings):
            return lists.read_lists([found])
        side_files.refuse_if_list(file)
        read_text(file)  # If the encoding is the cause, this says so.
        raise UserError(f"{file} needs the columns 'path' and 'label'. {rows.NAME_THEM}")

    def owns(self, name: str) -> bool:
        """Whether an archive of this name, met while searching a folder, is the dataset's."""
        return True

    def places_below(self, folder: Path) -> list[Path]:
        """Where else to look, if `read` found nothing in a folder."""
        children = folders.subfolders(folder)
        return children if len(children) == 1 else []

    def locate(self, source: Path) -> Listing:
        """Find the dataset at a path or a little below it, packed or unpacked."""
        if not source.exists():
            raise UserError(f"{source} does not exist.")
        if is_archive(source):
            return Archives([source], self.locate, self._reading)
        found = self.read_file(source) if source.is_file() else next(self._search(source), None)
        if found is None:
            raise UserError(
                f"Found no images of {self.name} in {source}. Expected one folder of images for "
                "each class, a CSV of path and label, or another layout in docs/formats.md."
            )
        return found

    @property
    def _reading(self) -> str:
        return repr((self.headings, self.split_file and checksum(self.split_file)))

    def _search(self, root: Path) -> Iterator[Listing]:
        level = [root]
        for _ in range(SEARCH_DEPTH + 1):
            level = [folder for folder in level if os.access(folder, os.R_OK)]
            yield from filter(None, map(self.read_in, level))
            for folder in level:
                paths = [Path(entry) for entry in folders.entries(folder) if self.owns(entry.name)]
                if archives := [path for path in paths if is_archive(path)]:
                    yield Archives(archives, self.locate, self._reading)
            level = [child for folder in level for child in self.places_below(folder)]


class OwnFiles(Dataset):
    """A folder, archive, CSV, parquet file or file of features."""

    own = True

    def __init__(self, path: Path, headings: Headings | None = None) -> None:
        self.path, self.name, self.headings = path, name_of_dataset(path), headings or Headings()
        self.prompt = coop.prompt_of(path) or self.prompt

    def generate(self) -> Listing:
        return self.locate(self.path)


class OwnPairs(Dataset):
    """A torch dataset of (image, label)."""

    own = True

    def __init__(self, pairs: Any) -> None:
        self.pairs = pairs
        self.name = type(pairs).__name__

    def generate(self) -> Listing:
        return arrays.read_pairs(self.pairs)
