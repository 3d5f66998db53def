"""A folder of records. Folders merge by copying."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from fslbench.console import warn
from fslbench.errors import UserError
from fslbench.files import replacing
from fslbench.results.record import FORMAT, SETTINGS_LENGTH, Record

if TYPE_CHECKING:
    import pandas

REFERENCE_FOLDER = "reference"  # the project's own results, read only when asked for by name


class ResultStore:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser()

    def records(self) -> list[Record]:
        """Every readable record, in this folder and below it. Each other file is named."""
        reference = str(self.folder / REFERENCE_FOLDER) + os.sep
        paths = sorted(map(str, self.folder.rglob("[!.]*.json")))
        return [r for path in paths if not path.startswith(reference) and (r := _read(Path(path)))]

    def reuse(self, run: str) -> Record | None:
        """A stored run. It becomes the newest of its kind, as its code is the current code."""
        path = self._path(run)
        record = _read(path) if path.exists() else None
        if record is None or record.id != run:
            return None
        rivals = [_read(other) for other in self.folder.glob(f"{run[:SETTINGS_LENGTH]}*.json")]
        if any(rival and rival.created > record.created for rival in rivals):
            record.created = datetime.now(UTC)
            self.save(record)
        return record

    def save(self, record: Record) -> None:
        with replacing(self._path(record.id)) as draft:
            draft.write_text(record.model_dump_json() + "\n", encoding="utf-8")

    def check_writable(self) -> None:
        """Refuse now a folder that would fail after hours of training."""
        folder = self.folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(
                f"Can't store results in {self.folder}: {nearest} is no writable folder."
            )

    def _path(self, run: str) -> Path:
        return self.folder / f"{run}.json"


def load_results(results: Path | str = "results") -> "pandas.DataFrame":
    """Every stored run as a row, with a column for each key of the record."""
    import pandas

    rows = [record.model_dump() for record in ResultStore(results).records()]
    return pandas.DataFrame(rows, columns=None if rows else list(Record.model_fields))


def _read(path: Path) -> Record | None:
    try:
        return Record.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        reason = str(error.strerror)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = " ".join([*map(str, problem["loc"][:1]), problem["msg"]])
        if problem["loc"] == ("format",):
            reason = f"its format is {problem['input']!r}, and this fslbench reads format {FORMAT}"
    warn(f"Skipped {path}, which is not a readable record: {reason}.")
    return None
