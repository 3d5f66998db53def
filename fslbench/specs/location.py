"""Tells folders of one name apart. Records are made to be shared, so they hold no full path."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from fslbench.support.fingerprint import digest


class Location(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str  # from the working folder, or else only its last two parts
    id: str  # a hash of the full path

    @classmethod
    def of(cls, path: Path | str) -> Self:
        full = Path(os.path.abspath(Path(path).expanduser()))
        if full.is_relative_to(Path.cwd()) and full != Path.cwd():
            shown = full.relative_to(Path.cwd()).as_posix()
        else:
            shown = f"{'~' if full.parent == Path.home() else full.parent.name}/{full.name}"
        return cls(path=shown, id=digest(str(full.resolve())))
