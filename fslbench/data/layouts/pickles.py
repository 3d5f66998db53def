"""Reads pickles of arrays without letting them run code."""

import pickle
from pathlib import Path
from typing import Any

from fslbench.support.errors import UserError

_NUMPY = ("numpy.core", "numpy._core")
_ADMITTED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *((f"{core}.multiarray", name) for core in _NUMPY for name in ("_reconstruct", "scalar")),
    *((f"{core}.numeric", "_frombuffer") for core in _NUMPY),
    ("collections", "OrderedDict"),
    ("collections", "defaultdict"),
    ("builtins", "list"),
    ("__builtin__", "list"),
    ("_codecs", "encode"),  # how protocol 2 spells bytes
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ADMITTED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def load_pickle(path: Path) -> Any:
    """NumPy arrays in plain containers."""
    with path.open("rb") as file:
        try:
            return _ArraysOnly(file, encoding="latin1").load()
        except Exception as error:  # A damaged pickle can raise anything.
            raise UserError(f"{path} is refused as a pickle of arrays: {error}.") from None


def load_arrays(path: Path, *keys: str) -> list[Any]:
    """The values of these keys in a pickled dict."""
    found = load_pickle(path)
    content = {as_text(key): found[key] for key in found} if isinstance(found, dict) else {}
    if missing := [key for key in keys if key not in content]:
        raise UserError(f"{path} lacks the key '{missing[0]}'.")
    return [content[key] for key in keys]


def as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
