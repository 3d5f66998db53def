"""Which classes are for training, for validation and for testing."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from fslbench.data.image_store import class_name
from fslbench.data.layouts.rows import CSV_SUFFIXES, LABELS
from fslbench.data.listing import part_named
from fslbench.data.sheets import read_rows
from fslbench.specs.spec import AUTOMATIC, GIVEN, UNDIVIDED
from fslbench.support.console import warn
from fslbench.support.errors import UserError, listed
from fslbench.support.files import read_text
from fslbench.support.fingerprint import digest

PARTS = ("train", "val", "test")
FEWEST_TEST_CLASSES = 5


@dataclass(frozen=True)
class Split:
    """Three sorted, disjoint lists of class names."""

    name: str
    classes: dict[str, list[str]]

    @classmethod
    def of(cls, name: str, classes: Mapping[str, Collection[Any]]) -> Split:
        parts = {part: sorted({*map(class_name, classes.get(part, ()))}) for part in PARTS}
        counts = Counter(label for labels in parts.values() for label in labels)
        if shared := [label for label, count in counts.items() if count > 1]:
            raise UserError(
                f"The split '{name}' puts these classes in more than one of train, val and test: "
                f"{listed(shared)}. A model is never scored on a class that it has seen."
            )
        return cls(name, parts)

    @property
    def all_classes(self) -> list[str]:
        return sorted(label for labels in self.classes.values() for label in labels)


def read_split(path: Path) -> Split:
    """A TOML or JSON file of three lists, a CSV of class and split, or a folder of text files."""
    classes: dict[str, list[Any]] = {part: [] for part in PARTS}
    if path.suffix.lower() in CSV_SUFFIXES:
        for row in read_rows(path, {"class": LABELS, "split": ["split"]}):
            classes[part_named(row["split"], row["where"])].append(row["class"])
    else:
        for part, labels in _read_lists(path).items():
            if not isinstance(labels, list) or not all(isinstance(x, str | int) for x in labels):
                raise UserError(f"{path}: '{part}' must be a list of class names.")
            classes[part_named(part, str(path))] += labels
    if not any(classes.values()):
        raise UserError(f"{path} names no classes under train, val or test.")
    return Split.of(path.stem, classes)


def _read_lists(path: Path) -> dict[str, Any]:
    if path.is_dir():
        lines = {file.stem: read_text(file).splitlines() for file in path.glob("[!.]*.txt")}
        return {part: [line for line in text if line.strip()] for part, text in lines.items()}
    parse: Any = {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix.lower())
    if parse is None:
        raise UserError(f"The split file {path} must be .toml, .json or .csv.")
    try:
        content = parse(read_text(path))
    except ValueError as error:
        raise UserError(f"{path} can't be read: {error}.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must map train, val and test to lists of class names.")
    return content


def implied_split(classes: Collection[str], parts: Mapping[str, Collection[str]]) -> Split:
    """The source's own split where it divides classes; otherwise an automatic one."""
    groups = {part: set(labels) for part, labels in parts.items()}
    _refuse_restarted_numbers(groups)
    if groups.keys() != {"test"} and any(labels >= set(classes) for labels in groups.values()):
        return automatic_split(classes)  # Its parts divide images, if anything.
    for (first, ours), (second, theirs) in combinations(groups.items(), 2):
        if shared := sorted(ours & theirs):
            raise UserError(
                f"{first} and {second} share some classes ({listed(shared, 4)}) but not "
                f"{listed(sorted(ours ^ theirs), 4) or 'those of the third part'}, so they divide "
                "neither classes nor images. Say which class goes where with --split FILE."
            )
    return Split.of(GIVEN, groups)


def _refuse_restarted_numbers(groups: Mapping[str, set[str]]) -> None:
    """Parts of unequal size that all count from the start number their classes each for itself."""
    numbers = {
        part: sorted(int(match[0]) for label in labels if (match := re.search(r"\d+$", label)))
        for part, labels in groups.items()
        if len({re.sub(r"\d+$", "", label) for label in labels}) == 1
    }
    runs = {part: found for part, found in numbers.items() if found and found[0] <= 1}
    counting = {part: found for part, found in runs.items() if found[-1] - found[0] < len(found)}
    if len(counting) < 2 or not set.intersection(*(groups[part] for part in counting)):
        return
    spans = listed(f"{part} has {found[0]} to {found[-1]}" for part, found in counting.items())
    advice = "If a number means one class in all of them, use --split auto."
    if len(set(map(len, counting.values()))) > 1:
        raise UserError(
            f"The class numbers seem to start again in each split ({spans}), which would merge "
            f"different classes. Give each class a number of its own. {advice}"
        )
    # As with digits, whose splits divide the images.
    warn(f"Classes of one number are merged across the splits ({spans}). {advice}")


def undivided(classes: Collection[str]) -> Split:
    return Split.of(UNDIVIDED, {"test": classes})


def automatic_split(classes: Collection[str]) -> Split:
    """About half for training and a quarter each for the others, chosen by a hash of the name."""
    shuffled = sorted(classes, key=digest)
    quarter = round(len(shuffled) / 4)
    test = max(FEWEST_TEST_CLASSES, quarter)
    val = min(quarter, (len(shuffled) - test) // 2)
    end = test + (val if val >= 2 else 0)
    parts = {"test": shuffled[:test], "val": shuffled[test:end], "train": shuffled[end:]}
    return Split.of(AUTOMATIC, parts)
