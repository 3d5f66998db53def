"""Classes that overlap: with those that a model was trained on, or with each other."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import BaseModel

from fslbench.data.image_store import Store
from fslbench.data.parts import LEADING_NUMBER, Part
from fslbench.support.console import warn
from fslbench.support.errors import UserError, counted, listed

KEPT_HASHES = 4
# Names such as "7", "b" or "class 12" mean different things in different datasets.
PLACEHOLDER = re.compile(
    r"[a-z]|\d{1,4}|c\d\d?|"
    r"(class|cls|label|category|group|cluster|type|id|item|object|subject|person|character)\d{1,4}"
)


class Seen(BaseModel):
    """The classes behind exported weights: their names, each with the hashes of a few images."""

    dataset: str
    train: dict[str, list[str]]
    val: dict[str, list[str]]

    @classmethod
    def of(cls, dataset: str, train: Part, val: Part) -> Seen:
        return cls(
            dataset=dataset, train=_hashes(train, KEPT_HASHES), val=_hashes(val, KEPT_HASHES)
        )

    def refuse_in(self, scored: Part, dataset: str, namesakes: str | None) -> None:
        classes = self.train | ({} if scored.name == "validation" else self.val)
        present = {image for images in _hashes(scored).values() for image in images}
        if copied := [n for n, own in classes.items() if len(present & {*own}) >= len(own) / 2]:
            raise UserError(
                f"These weights were trained or selected on {scored.name} classes of this run: "
                f"{listed(copied, 5)} of {self.dataset}. Use the --split of the run that made them."
            )
        _refuse_seen_names(scored, classes, dataset == self.dataset, namesakes)


def _hashes(part: Part, most: int | None = None) -> dict[str, list[str]]:
    identities = part.store.identities
    return {
        name: [each.tobytes().hex() for each in identities[rows[:most]]]
        for name, rows in part.rows_by_class.items()
        if len(rows)
    }


def refuse_seen_classes(
    scored: Part, seen: Sequence[Part], same_dataset: bool, namesakes: str | None
) -> None:
    """`namesakes` lists, between commas, the classes that the user knows to be other things."""
    pixels = np.concatenate([part.store.identities[part.rows] for part in seen])
    repeats = np.isin(scored.store.identities, pixels)
    if copied := [
        name for name, rows in scored.rows_by_class.items() if repeats[rows].mean() >= 0.5
    ]:
        raise UserError(
            f"Half or more of the images of these {scored.name} classes are also training or "
            f"validation images: {listed(copied, 5)}. Use a split that keeps them apart."
        )
    names = (name for part in seen for name in (*part.rows_by_class, *_titles(part)))
    _refuse_seen_names(scored, names, same_dataset, namesakes)


def _refuse_seen_names(
    scored: Part, names: Iterable[str], same_dataset: bool, namesakes: str | None
) -> None:
    excused = {_key(name, same_dataset): name.strip() for name in (namesakes or "").split(",")}
    keys = {name: _key(name, same_dataset) for name in scored.rows_by_class}
    keys |= {title: _key(title, same_dataset) for title in _titles(scored) if not same_dataset}
    for key in excused.keys() - {"", *keys.values()}:
        warn(f"The namesake '{excused[key]}' is not among the {scored.name} classes.")
    known = {_key(name, same_dataset): name for name in names}
    pairs = {
        name: known[key]
        for name, key in keys.items()
        if key in known and key not in excused and (same_dataset or not PLACEHOLDER.fullmatch(key))
    }
    if pairs:
        both = listed((f"'{name}' and '{other}'" for name, other in pairs.items()), 5)
        raise UserError(
            f"By their names, these {scored.name} classes are also training or validation classes: "
            f"{both}. Use a split that keeps them apart. If one is another thing of the same "
            f"name, say so: --protocol 'namesakes={next(iter(pairs)).replace(',', ' ')}'"
        )


def _titles(part: Part) -> list[str]:
    return part.titles[: len(part.rows_by_class)]


def _key(name: str, same_dataset: bool) -> str:
    """One spelling for `Maple_Tree`, `maple tree` and, in another dataset, `012.maple-tree`."""
    name = unicodedata.normalize("NFKC", name).strip()
    if same_dataset and len(name) == 1:
        return name  # "a" and "A" are two characters.
    if not same_dataset:
        name = re.sub(LEADING_NUMBER, "", name)
    if not any(character.isalpha() for character in name):
        return name  # "-1" is not "1".
    words = re.sub(r"[\s_.,-]+(?=\w)", " ", name.casefold())  # "B-" is not "B".
    return re.sub(r"(?<!\d) | (?!\d)", "", words)  # "x 1 11" is not "x 11 1".


def without_contested(store: Store, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Without the images that stand under two of these labels, where no answer would be right."""
    every = np.concatenate([np.empty(0, np.int64), *rows.values()])
    identities, counts = np.unique(store.identities[every], return_counts=True)
    if not (counts > 1).any():
        return rows
    contested = np.isin(store.identities, identities[counts > 1])
    files = listed(dict.fromkeys(store.files[row] for row in every[contested[every]]), 3)
    if mostly := [name for name, own in rows.items() if contested[own].mean() >= 0.5]:
        raise UserError(
            f"Half or more of the images of {listed(mostly, 5)} also stand under another label, "
            f"such as {files}. Give each image one label. `fslbench data` lists them."
        )
    warn(f"Left out {counted(int((counts > 1).sum()), 'image')} with two labels: {files}.")
    return {name: own[~contested[own]] for name, own in rows.items()}
