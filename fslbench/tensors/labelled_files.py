"""Files for users to keep: safetensors, with a label that says what they are and their format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fslbench.support.errors import UserError, validated
from fslbench.support.files import replacing
from fslbench.tensors.weights import read_tensors


def write_labelled(path: Path, tensors: Mapping[str, Tensor], kind: str, label: BaseModel) -> None:
    """It replaces only a file of the same kind."""
    if path.is_file() and path.stat().st_size and not _is_of_kind(path, kind):
        raise UserError(f"{path} exists, and is no file of {kind}. Give another name.")
    copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(copies, {kind: label.model_dump_json()}))


def label_of[Schema: BaseModel](path: Path, kind: str, schema: type[Schema]) -> Schema | None:
    """None for a file of another kind. A later format is refused."""
    with _reading(path), safe_open(path, "pt") as file:
        if (text := (file.metadata() or {}).get(kind)) is None:
            return None
        label = dict(json.loads(text))
    if label.get("format") != schema.model_fields["format"].default:
        raise UserError(f"{path} has format {label.get('format')}, which needs a newer fslbench.")
    return validated(schema, label, f"entry of {path}")


def read_labelled(path: Path) -> dict[str, Tensor]:
    with _reading(path):
        return read_tensors(path)


def _is_of_kind(path: Path, kind: str) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return kind in (file.metadata() or {})
    except SafetensorError:
        return False


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SafetensorError, ValueError, TypeError:
        raise UserError(f"{path} is damaged, or is no safetensors file.") from None
