"""The state of an unfinished stage."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from fslbench.console import warn
from fslbench.files import replacing


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save(state | {"key": path.stem}, content)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """The saved state, unless there is none, or it is damaged or another stage's."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums.
            if archive.testzip() is None:
                state: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
                if state.get("key") == path.stem:
                    return state
    except (zipfile.BadZipFile, RuntimeError, ValueError, EOFError, pickle.UnpicklingError):
        pass
    warn(f"The checkpoint {path} is damaged. Training starts again.")
    return None
