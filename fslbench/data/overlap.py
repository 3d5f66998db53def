"""Classes that overlap: with those that a model was trained on, or with each other."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from fslbench.data.image_store import Store
from fslbench.data.parts import LEADING_NUMBER, Part
from fslbench.support.console import warn
from fslbench.support.errors import UserError, counted, listed

# Names such as "7", "b" or "class 12" mean different things in different datasets.
PLACEHOLDER = re.compile(
    r"[a-z]|\d{1,4}|c\d\d?|"
    r"(class|cls|label|category|group|cluster|type|id|item|object|subject|person|character)\d{1,4}"
)


def refuse_seen_classes(
    scored: Part, seen: Sequence[Part], same_dataset: bool, namesakes: str | None
) -> None:
    """`namesakes` lists, between commas, the classes that the user knows to be other things."""
    excused = {_key(name, same_dataset): name.strip() for name in (namesakes or "").split(",")}
    keys = {name: _key(name, same_dataset) for name in scored.rows_by_class}
    keys |= {title: _key(title, same_dataset) for title in _titles(scored) if not same_dataset}
    for key in excused.keys() - {"", *keys.values()}:
        warn(f"The namesake '{excused[key]}' is not among the {scored.name} classes.")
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
