"""`fslbench.describe`: what a dataset holds, and what may be wrong with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
lazy from matplotlib.font_manager import findfont
lazy from PIL.ImageFont import truetype

from fslbench.data.image_store import Store
from fslbench.data.loading import Data, find_dataset, load, preprocessing_for
from fslbench.data.near_duplicates import originals
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Protocol, from_text
from fslbench.specs.spec import AUTOMATIC, UNDIVIDED
from fslbench.support.cache import cached_folder
from fslbench.support.errors import UserError, counted, listed
from fslbench.support.files import replacing
from fslbench.support.fingerprint import digest

SHEET_CLASSES, SHEET_IMAGES, SHEET_CELL, SHEET_MARGIN = 8, 10, 64, 200
SHOWN = 5  # groups of files
SHEET = "contact-sheet.png"


@dataclass(frozen=True)
class Description:
    name: str
    split: str
    generated: bool
    partial: bool
    rotations: bool
    classes: dict[str, list[str]]  # by part
    images: dict[str, int]  # by part
    smallest: dict[str, int]  # distinct images in the smallest classes
    repeats: int  # images that their class already holds, which count once
    near_duplicates: list[list[str]]  # groups of flipped or re-saved copies within a class
    own: bool  # if so, those count once too
    duplicates: list[list[str]]  # groups of identical files that cross the split
    two_labels: list[list[str]]  # identical images under several labels, as "file (label)"
    pixel_range: tuple[float, float] | None  # black and white, in images of more than 8 bits
    unused_classes: list[str]
    sheet: str | None
    names: dict[str, str]  # readable ones, where the labels are not
    prompt: str
    listed: dict[str, int]  # images by part, where the source divides images and not classes
    groups: int

    def __str__(self) -> str:
        marks = ", a generated demo set" * self.generated + ", a partial copy" * self.partial
        lines = [f"{self.name}{marks}, split {self.split}"]
        lines += [
            f"  {part:<5} {counted(len(names), 'class'):>13} "
            f"{counted(self.images[part], 'image'):>15}   "
            f"{listed((self.names.get(n, n) for n in names), 4 if self.split != 'auto' else 12)}"
            for part, names in self.classes.items()
            if names or self.split != UNDIVIDED
        ]
        smallest = ", ".join(f"{name} ({count})" for name, count in self.smallest.items())
        near, fate = self.near_duplicates, ", which count once" if self.own else ", which stay"
        remarks = {
            "Each class also serves in three more rotations.": self.rotations,
            "For --ways all, the images are divided: "
            + ", ".join(f"{count:,} {part}" for part, count in self.listed.items()): self.listed,
            f"Groups, each of which stays on one side of an episode: {self.groups:,}": self.groups,
            f"Not in the split: {listed(self.unused_classes)}": self.unused_classes,
            f"Smallest classes: {smallest}": True,
            f"Repeats within a class, which count once: {self.repeats}": self.repeats,
            f"Groups of near-duplicates within a class{fate}: {len(near)}": near,
            **{
                "  " + " ≈ ".join(files[:4]) + " …" * (len(files) > 4): True
                for files in near[:SHOWN]
            },
            f"Duplicates across splits: {len(self.duplicates) or 'none'}": True,
            **{"  " + " = ".join(files): True for files in self.duplicates[:SHOWN]},
            f"Images with two labels: {len(self.two_labels)}": self.two_labels,
            **{"  " + " = ".join(files[:4]): True for files in self.two_labels[:SHOWN]},
            "Values from {:g} to {:g} are black to white.".format(*self.pixel_range or (0, 0)): (
                self.pixel_range
            ),
            f"Contact sheet: {self.sheet}": self.sheet,
        }
        return "\n".join(lines + [remark for remark, applies in remarks.items() if applies])


def describe(
    dataset: Any,
    *,
    source: Path | str | None = None,
    split: Path | str | None = None,
    sheet: Path | str | None = None,
    protocol: Mapping[str, Any] | None = None,
    plugins: Iterable[Path | str] = (),
) -> Description:
    """Prepare a dataset and describe it. The contact sheet goes to `sheet`, or into the cache."""
    if sheet and Path(sheet).suffix.lower() != ".png":
        raise UserError(f"The contact sheet {sheet} must end in .png.")
    chosen = from_text(Protocol, protocol or {}, "protocol option")
    found = find_dataset(dataset, Registry(plugins), chosen)
    preprocessing = preprocessing_for(found, None, chosen)
    data = load(found, Path(source) if source else None, split, preprocessing)
    store, classes = data.store, data.split.classes
    files = dict(zip(store.classes, np.bincount(store.labels).tolist(), strict=True))
    sizes = sorted((len(data.rows_by_class[name]), name) for name in data.split.all_classes)
    stated = np.bincount(store.listed, minlength=4).tolist()
    by_image = data.split.name in (AUTOMATIC, UNDIVIDED) and stated[1] and any(stated[2:])
    return Description(
        name=found.name,
        split=data.split.name,
        generated=found.generated,
        partial=data.partial,
        rotations=found.rotations,
        classes=classes,
        images={part: sum(files[name] for name in names) for part, names in classes.items()},
        smallest={name: count for count, name in sizes[:5]},
        repeats=len(store.labels) - sum(map(len, store.rows_by_class.values())),
        near_duplicates=_near_duplicates(store),
        own=found.own,
        duplicates=_duplicates(data),
        two_labels=_two_labels(store),
        pixel_range=store.pixel_range,
        unused_classes=sorted(set(store.classes) - set(data.split.all_classes)),
        sheet=None if store.holds_features else str(_write_sheet(data, sheet)),
        names=dict(found.class_names),
        prompt=data.dataset.prompt,
        listed=dict(zip(classes, stated[1:], strict=True)) if by_image else {},
        groups=int(store.groups.max()),
    )


def _near_duplicates(store: Store) -> list[list[str]]:
    original, groups = originals(store), defaultdict(list)
    for row in np.flatnonzero(original != np.arange(len(original))):
        groups[original[row]].append(store.files[row])
    return sorted(sorted([store.files[first], *copies]) for first, copies in groups.items())


def _two_labels(store: Store) -> list[list[str]]:
    groups = _repeats(store, list(store.rows_by_class.values()))
    labels = [store.classes[label] for label in store.labels]
    return sorted([f"{store.files[row]} ({labels[row]})" for row in rows] for rows in groups)


def _duplicates(data: Data) -> list[list[str]]:
    store = data.store
    parts = [
        [row for name in names for row in store.rows_by_class[name]]
        for names in data.split.classes.values()
    ]
    return sorted([store.files[row] for row in rows] for rows in _repeats(store, parts))


def _repeats(store: Store, sets: list[Any]) -> list[list[int]]:
    """The rows of each image that stands in several of these sets of rows."""
    in_each = np.concatenate([np.unique(store.identities[np.asarray(rows, int)]) for rows in sets])
    identities, counts = np.unique(in_each, return_counts=True)
    groups = defaultdict(list)
    for row in np.flatnonzero(np.isin(store.identities, identities[counts > 1])):
        groups[store.identities[row]].append(int(row))
    return list(groups.values())


def _write_sheet(data: Data, path: Path | str | None) -> Path:
    if path is None:
        key = digest(SHEET, data.store.folder.name, data.split.classes)
        return cached_folder("images", key, lambda new: _sheet(data).save(new / SHEET)) / SHEET
    with replacing(Path(path)) as draft:
        _sheet(data).save(draft, "PNG")
    return Path(path)


def _sheet(data: Data) -> Image.Image:
    lines = [
        (part, name)
        for part, names in data.split.classes.items()
        for name in names[:: max(1, len(names) // SHEET_CLASSES)][:SHEET_CLASSES]
    ]
    pitch = SHEET_CELL + 2
    sheet = Image.new("RGB", (SHEET_MARGIN + SHEET_IMAGES * pitch, len(lines) * pitch), "white")
    font = truetype(findfont("DejaVu Sans"), 12)
    for line, (part, name) in enumerate(lines):
        ImageDraw.Draw(sheet).text(
            (4, line * pitch + 16),
            f"{part}\n{data.dataset.class_names.get(name, name)[:28]}",
            "black",
            font,
        )
        for column, row in enumerate(data.store.rows_by_class[name][:SHEET_IMAGES]):
            image = Image.fromarray(data.store.inputs[row].transpose(1, 2, 0).squeeze())
            sheet.paste(
                image.resize((SHEET_CELL,) * 2), (SHEET_MARGIN + column * pitch, line * pitch)
            )
    return sheet
