"""The state of an unfinished stage."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from fslbench.support.console import warn
from fslbench.support.files import replacing


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save(state | {"key": path.stem}, content)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """The saved state, unless there is none, or it is damaged or another stage's."""
    try:
        content = path.read_bytes()  # At once: a rival builder may replace the file.
    except FileNotFoundError:
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:  # torch.load verifies no checksums.
            if archive.testzip() is None:
                state: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
                if state.get("key") == path.stem:
                    return state
    except zipfile.BadZipFile, RuntimeError, ValueError, EOFError, pickle.UnpicklingError:
        pass
    warn(f"The checkpoint {path} is damaged. Training starts again.")
    return None
