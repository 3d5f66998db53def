"""From what the user typed to a decoded dataset with its split."""

import copy
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fslbench.data.dataset import Dataset, OwnFiles, OwnPairs
from fslbench.data.decoding import Preprocessing
from fslbench.data.download import fetch
from fslbench.data.image_store import Store, open_store
from fslbench.data.layouts import coop
from fslbench.data.listing import Headings, Listing
from fslbench.data.near_duplicates import originals
from fslbench.data.overlap import without_contested
from fslbench.data.parts import Part
from fslbench.data.splits import PARTS, Split, automatic_split, implied_split, read_split, undivided
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Protocol
from fslbench.specs.spec import AUTOMATIC, GIVEN, UNDIVIDED
from fslbench.support.cache import entry_path
from fslbench.support.console import warn
from fslbench.support.errors import UserError, blaming, counted, listed, unknown
from fslbench.support.files import replacing
from fslbench.support.fingerprint import digest
from fslbench.support.memo import shared

if TYPE_CHECKING:
    from fslbench.backbones.base import Backbone

PART_TITLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Data:
    """A dataset, decoded and split."""

    dataset: Dataset
    store: Store
    split: Split
    partial: bool
    stated: bool = True  # whether the dataset has a split of its classes

    def undivided_unless_stated(self) -> Data:
        if self.split.name != AUTOMATIC:
            return self
        return replace(self, split=undivided(self.store.classes))

    @property
    def image_split(self) -> str | None:
        dataset = self.dataset
        if dataset.split_file is None:
            return dataset.image_split
        return dataset.split_file.stem if dataset.split_file.stem != "coop" else "coop.json"

    @cached_property
    def rows_by_class(self) -> dict[str, np.ndarray]:
        """In a user's own data near-duplicates count once. A benchmark stays as published."""
        classes = self.store.rows_by_class
        if not self.dataset.own:
            return classes
        original = originals(self.store)
        return {name: rows[original[rows] == rows] for name, rows in classes.items()}

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {part: self._part(part) for part in PARTS}

    def _part(self, part: str) -> Part:
        rows = {label: self.rows_by_class[label] for label in self.split.classes[part]}
        if self.dataset.own:
            rows = without_contested(self.store, rows)
        return Part(
            PART_TITLES[part],
            self.store,
            rows,
            self.dataset.rotations,
            self.dataset.class_names,
            self.dataset.prompt,
        )

    def has_default_split(self, undivided: bool) -> bool:
        """`undivided` is whether the protocol scores all classes, unless a split is stated."""
        dataset = self.dataset
        whole = dataset.image_split or (undivided and not self.stated)
        usual = [UNDIVIDED] if whole else [*dataset.splits][:1] or [AUTOMATIC, GIVEN]
        return not dataset.split_file and self.split.name in usual

    @property
    def split_names(self) -> list[str]:
        """All that a user may have called its split."""
        if file := self.dataset.split_file:
            return [file.name]
        both = self.split.name == UNDIVIDED and self.image_split
        return [self.split.name, both] if both else [self.split.name]

    @property
    def fingerprint(self) -> str:
        return digest([part.fingerprint for part in self.parts.values()])


def find_dataset(wanted: Any, registry: Registry, protocol: Protocol) -> Dataset:
    """A registered name, a path, a `Dataset` or a torch dataset of (image, label)."""
    if isinstance(wanted, str) and wanted in registry.names("dataset"):
        wanted = registry.get("dataset", wanted)
    if isinstance(wanted, type) and issubclass(wanted, Dataset):
        return wanted()
    if isinstance(wanted, Dataset):
        return wanted
    if not isinstance(wanted, str | Path):
        if not (hasattr(wanted, "__getitem__") or hasattr(wanted, "__iter__")):
            raise UserError(f"{wanted!r} is not a dataset's name, a path or a torch dataset.")
        return OwnPairs(wanted)
    path = Path(wanted).expanduser()
    if wanted and path.exists():
        return OwnFiles(
            Path(os.path.abspath(path)),
            Headings(
                protocol.path_column, protocol.label_column, protocol.group_column, protocol.groups
            ),
        )
    if len(path.parts) > 1 or path.suffix:
        raise UserError(f"The dataset {path} does not exist.")
    dataset: Dataset = registry.get("dataset", str(wanted))  # Raises, with a suggestion.
    return dataset


def preprocessing_for(
    dataset: Dataset, backbone: type[Backbone] | None, protocol: Protocol
) -> Preprocessing:
    """The protocol has the first word, then the backbone, then the dataset."""

    def preferred(name: str) -> Any:
        return getattr(backbone, name, None) or getattr(dataset, name)

    size = protocol.image_size or preferred("image_size")
    return Preprocessing(
        size=size,
        channels=preferred("channels"),
        mean=tuple(preferred("mean")),
        std=tuple(preferred("std")),
        stored_size=min(size, dataset.native_size or size),
        centre=backbone.centre if backbone else 1.0,
        interpolation=backbone.interpolation if backbone else "bicubic",
        squash=backbone.squash if backbone else False,
        crop=protocol.crop,
    )


def load(
    dataset: Dataset, source: Path | None, split: str | Path | None, preprocessing: Preprocessing
) -> Data:
    source = source and source.expanduser().absolute()
    if isinstance(dataset, OwnPairs):
        return _load(dataset, source, split, preprocessing)
    key = type(dataset), _place(dataset, source), split, preprocessing
    return shared("data", key, lambda: _load(dataset, source, split, preprocessing))


def _load(
    dataset: Dataset, source: Path | None, split: str | Path | None, preprocessing: Preprocessing
) -> Data:
    chosen = chosen_split(dataset, split)
    if split and coop.is_image_split(file := Path(split).expanduser().absolute()):
        dataset = copy.copy(dataset)
        dataset.split_file, dataset.prompt = file, coop.prompt_of(file) or dataset.prompt
    with blaming(f"Reading the dataset {dataset.name}"):
        place = None if isinstance(dataset, OwnPairs) else _place(dataset, source)
        store = open_store(_listing(dataset, source), type(dataset), preprocessing, place)
    if str(split) == AUTOMATIC and not chosen:
        chosen = automatic_split(store.classes)
    by_image = not chosen and bool(dataset.image_split or dataset.split_file)
    if by_image or str(split) == UNDIVIDED:
        chosen = undivided(store.classes)
    if dataset.headings.group and dataset.headings.groups and not store.groups.any():
        raise UserError(f"No list of {dataset.name} has the column '{dataset.headings.group}'.")
    chosen = chosen or implied_split(store.classes, store.parts)
    if missing := sorted(set(chosen.all_classes) - set(store.classes)):
        raise UserError(
            f"This copy of {dataset.name} lacks {counted(len(missing), 'class')} of the split "
            f"'{chosen.name}': {listed(missing, 5)}. Use a complete copy, or a --split file "
            "that names only classes that are there."
        )
    images = len(store.labels)
    partial = dataset.complete_size not in (None, images) and not dataset.split_file
    if partial:
        warn(
            f"This is a partial copy of {dataset.name}: {images:,} images, where the complete "
            f"dataset has {dataset.complete_size:,}. Its results are marked and kept apart."
        )
    elif source and dataset.complete_size == images:
        with replacing(_remembered(dataset)) as draft:
            draft.write_bytes(bytes(source))
    return Data(dataset, store, chosen, partial, bool(dataset.splits) or _states_classes(store))


def _states_classes(store: Store) -> bool:
    sets = [set(labels) for part, labels in store.parts.items() if part]
    return bool(sets) and (
        store.parts.keys() == {"test"} or max(map(len, sets)) < len(store.classes)
    )


def chosen_split(dataset: Dataset, split: str | Path | None) -> Split | None:
    name = str(split or next(iter(dataset.splits), AUTOMATIC))
    if name in dataset.splits:
        return Split(name, read_split(dataset.splits[name]).classes)
    path = Path(name).expanduser()
    if name in (UNDIVIDED, dataset.image_split) or (name == AUTOMATIC and not dataset.splits):
        return None
    if coop.is_image_split(path):
        coop.read_image_split(path)
        return None
    if not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"The split file {path} does not exist.")
        raise unknown(
            f"split of {dataset.name}",
            name,
            [*(dataset.splits or [AUTOMATIC]), UNDIVIDED, *filter(None, [dataset.image_split])],
        )
    own = read_split(path)
    # A user's file must not pass for the standard split that it is named after.
    return (
        Split(path.name, own.classes)
        if own.name in (*dataset.splits, AUTOMATIC, GIVEN, UNDIVIDED)
        else own
    )


def _listing(dataset: Dataset, source: Path | None) -> Listing:
    if generated := dataset.generate():
        if source:
            raise UserError(f"--source is for a benchmark's local copy, not for {dataset.name}.")
        return generated
    if source is None and _remembered(dataset).is_file():
        source = Path(os.fsdecode(_remembered(dataset).read_bytes()))
        if not source.exists():
            warn(f"The copy of {dataset.name} at {source} is gone.")
            source = None
    if source is None and not dataset.downloads:
        raise UserError(f"{dataset.name} can't be downloaded. Give a local copy with --source.")
    return dataset.locate(source or fetch(dataset.name, dataset.downloads, dataset.terms))


def _place(dataset: Dataset, source: Path | None) -> tuple[Any, ...]:
    return (
        dataset.name,
        source,
        getattr(dataset, "path", None),
        dataset.headings,
        dataset.split_file,
    )


def _remembered(dataset: Dataset) -> Path:
    return entry_path("sources", digest(dataset.name)).with_suffix(".path")
