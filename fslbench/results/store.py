"""A folder of records. Folders merge by copying."""

import os
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError
lazy import pandas

from fslbench.results.record import FORMAT, Record
from fslbench.specs.location import Location
from fslbench.support.console import warn
from fslbench.support.errors import UserError
from fslbench.support.files import replacing

REFERENCE_FOLDER = "reference"  # the project's own results, read only when asked for by name
REUSE_LOG = ".reused"  # a line of id and time whenever a record answers a run


class ResultStore:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser()

    def records(self, id_start: str = "") -> list[Record]:
        """Every readable record in this folder and below it, from the oldest to the newest.

        Each other file is named. A record that answered a run is as new as that run, whose code
        it has: after an edit is undone, tables show the result of the code as it stands.
        """
        found = [
            record for path in self._find(f"{id_start or '[!.]'}*.json") if (record := _read(path))
        ]
        lines = (line for log in self._find(REUSE_LOG) for line in log.read_text().splitlines())
        reused = dict(sorted(line.partition(" ")[::2] for line in lines))
        return sorted(found, key=lambda r: (max(_time(r.created), reused.get(r.id, "")), r.id))

    def reuse(self, planned_id: str, location: Location | None, name: str | None) -> Record | None:
        """The newest record of a run. It follows its data's `location` and its method's `name`."""
        stored = [record for record in self.records(planned_id) if record.id.startswith(planned_id)]
        if not stored:
            return None
        known = stored[-1].location
        if location and known and location.id != known.id and location.path != known.path:
            stored[-1].location = location
            self.save(stored[-1])
        if stored[-1].display_name != name:
            stored[-1].display_name = name
            self.save(stored[-1])
        with (self.folder / REUSE_LOG).open("a") as log:
            log.write(f"{stored[-1].id} {_time(datetime.now(UTC))}\n")
        return stored[-1]

    def save(self, record: Record) -> None:
        with replacing(self.folder / f"{record.id}.json") as draft:
            draft.write_text(record.model_dump_json() + "\n", encoding="utf-8")

    def check_writable(self) -> None:
        """Refuse now a folder that would fail after hours of training."""
        folder = self.folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(
                f"Can't store results in {self.folder}: {nearest} is no writable folder."
            )

    def _find(self, pattern: str) -> list[Path]:
        reference = str(self.folder / REFERENCE_FOLDER) + os.sep
        paths = sorted(map(str, self.folder.rglob(pattern)))
        return [Path(path) for path in paths if not path.startswith(reference)]


def load_results(results: Path | str = "results") -> pandas.DataFrame:
    """Every stored run as a row, with a column for each key of the record."""
    rows = [record.model_dump() for record in ResultStore(results).records()]
    return pandas.DataFrame(rows, columns=None if rows else list(Record.model_fields))


def _time(moment: datetime) -> str:
    """Text that sorts as the times do."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")


def _read(path: Path) -> Record | None:
    try:
        record = Record.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if record.id in ("", record.true_id):
            return record
        reason = "it is damaged, as its settings don't match its id"
    except OSError as error:
        reason = str(error.strerror)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = " ".join([*map(str, problem["loc"][:1]), problem["msg"]])
        if problem["loc"] == ("format",):
            reason = f"its format is {problem['input']!r}, and this fslbench reads format {FORMAT}"
    warn(f"Skipped {path}, which is not a readable record: {reason}.")
    return None
