"""Reading the files that users write, and writing files that are either whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fslbench.support.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once it is whole."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def read_lines(path: Path, errors: str = "strict") -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            yield from file
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from None


def name_of_dataset(path: Path | str) -> str:
    """What records call a user's own dataset. They hold no paths, as they are made to be shared."""
    path = Path(path)
    stem = path.name if path.is_dir() else path.name.partition(".")[0]
    says_little = stem.lower() in ("images", "data", "labels", "train", "test")
    return f"{path.parent.name}/{stem}" if says_little else stem
