"""Sorts records into the rows and columns of a table. Only training seeds are ever pooled."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fslbench.results.places import (
    COLUMN_PROTOCOL,
    USUAL_EPISODES,
    USUAL_QUERIES,
    Column,
    details,
    grouped,
    row_names,
)
from fslbench.results.pooling import Pool
from fslbench.results.record import Record
from fslbench.results.versions import choose_versions
from fslbench.specs.sizes import ALL
from fslbench.specs.spec import SETTINGS_LENGTH, USUAL_PRETRAINING
from fslbench.specs.tuning import spelled_space
from fslbench.specs.values import spelled
from fslbench.support.errors import counted


@dataclass(eq=False)
class Row:
    """One method with one set of choices. Each cell holds its records, one for each seed."""

    method: str
    label: str | None
    backbone: str
    pretraining: str | None
    recipe: str
    outside_data: bool
    budget: tuple[int, str] | None  # the trials of its tuning, and how a suite narrowed them
    transductive: bool
    changes: tuple[tuple[str, str], ...]  # whatever else sets the row apart: a key, and as spelt
    cells: dict[Column, list[Record]] = field(default_factory=dict)
    outdated: set[Column] = field(default_factory=set)  # they ran other code than the newest run

    @property
    def runs(self) -> list[Record]:
        return [run for cell in self.cells.values() for run in cell]

    @property
    def uses_validation(self) -> bool:
        return any(run.uses_validation for run in self.runs)

    @property
    def conditions(self) -> str:
        return ", ".join(text for _, text in self.changes)

    @property
    def trials(self) -> int:
        return self.budget[0] if self.budget else 0

    @property
    def title(self) -> str:
        name = f"{self.label}: {self.method}" if self.label else self.method
        extras = ", ".join(
            filter(None, [self.conditions, f"trials={self.trials}" * bool(self.trials)])
        )
        return f"{name} ({extras})" if extras else name

    @property
    def full_title(self) -> str:
        pretraining = (
            "" if self.pretraining in (None, USUAL_PRETRAINING) else f"{self.pretraining}, "
        )
        return f"{self.title} [{self.backbone}, {pretraining}{self.recipe}]"

    def pool(self, column: Column) -> Pool:
        return Pool(self.cells[column])


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    columns: list[Column]
    superseded: int  # records of older source code, which are not shown
    retrained: list[Record]  # other trainings of the runs shown, which ended with other weights

    def dataset_title(self, column: Column) -> str:
        """The heading above a group of shot counts, with all that tells it from the others."""
        names = " → ".join(f"{name} ({split})" for name, split in self.datasets(column))
        return ", ".join([names, *self.dataset_marks(column)])

    def datasets(self, column: Column) -> list[tuple[str, str]]:
        """The name and split of the dataset, and of any other that is tested on."""
        protocol = json.loads(column.protocol)
        name = self._paths[column.data_id] if self._named_by_path(column) else column.dataset
        target = (
            [(protocol["test_on"], protocol.get("test_split", ""))] if "test_on" in protocol else []
        )
        return [(name, column.split), *target]

    def dataset_marks(self, column: Column) -> list[str]:
        protocol = json.loads(column.protocol)
        others = {k: v for k, v in protocol.items() if k not in ("test_on", "test_split")}
        run, all_way = self._runs[column], column.ways == ALL
        marks = {
            "generated demo set": column.generated,
            "partial copy": column.partial,
            f"validation {'images' if all_way else 'classes'}": column.on == "val",
            f"data {column.data_id[:6]}": self._kin(column)[1:] and not self._named_by_path(column),
            spelled(others): others,
            "groups apart": run.grouped,
            f"all {run.classes} classes" if all_way else f"{column.ways}-way": True,
            "cross-validated": run.cross_validated,
            f"{column.queries} queries": column.queries not in (USUAL_QUERIES, ALL),
        }
        return [mark for mark, applies in marks.items() if applies]

    def shots_marks(self, column: Column) -> list[str]:
        one_task = column.shots == 0 and column.ways == ALL
        twins = sum(other[:-1] == column[:-1] for other in self.columns) > 1
        marks = {
            "all images" if column.shots == ALL else f"{column.shots}-shot": True,
            counted(column.episodes, "draw" if column.ways == ALL else "episode"): (
                column.episodes != USUAL_EPISODES and not one_task
            ),
            f"episodes {column.episodes_id[:6]}": twins,
        }
        return [mark for mark, applies in marks.items() if applies]

    def title(self, column: Column) -> str:
        return ", ".join([self.dataset_title(column), *self.shots_marks(column)])

    def _kin(self, column: Column) -> list[str]:
        """The data behind all the columns of this name."""
        return list(
            {other.data_id for other in self.columns if other.benchmark == column.benchmark}
        )

    def _named_by_path(self, column: Column) -> bool:
        paths = [self._paths.get(data_id) for data_id in self._kin(column)]
        return len(paths) > 1 and all(paths) and len(set(paths)) == len(paths)

    @cached_property
    def _runs(self) -> dict[Column, Record]:
        return {column: runs[0] for row in self.rows for column, runs in row.cells.items()}

    @cached_property
    def _paths(self) -> dict[str, str]:
        runs = (run for row in self.rows for run in row.runs)
        return {run.data_id: run.location.path for run in runs if run.location}


def arrange(records: Sequence[Record], rivals: Sequence[Record] = ()) -> Grid:
    """Records come from the oldest to the newest. `rivals` are others to be compared with."""
    current, superseded, retrained = choose_versions(records, [*records, *rivals])
    rows: dict[tuple[Any, ...], Row] = {}
    weights = _checkpoint_names(current)

    def place_of(record: Record) -> tuple[Any, ...]:
        return _row_key(record, weights[record.checkpoint_id]), Column.of(record)

    for cell in grouped(current, place_of):
        column = Column.of(cell[0])
        for differences, runs in _variants(cell):
            differences |= weights[runs[0].checkpoint_id]
            key = _row_key(runs[0], differences)
            if key in rows and column in rows[key].cells:  # An old default, and now an override.
                key = _row_key(runs[0], differences | {"run": runs[0].id[:SETTINGS_LENGTH]})
            rows.setdefault(key, Row(*key)).cells[column] = sorted(runs, key=lambda run: run.seed)
    place = {record.id: number for number, record in enumerate(records)}
    for row in rows.values():
        latest = max(row.runs, key=lambda run: place[run.id])
        row.outdated = {c for c, runs in row.cells.items() if _ran_other_code(runs[0], latest)}
    ordered = sorted(rows.values(), key=lambda row: (row.method, row.full_title))
    columns = sorted({column for row in ordered for column in row.cells})
    return Grid(ordered, columns, superseded, retrained)


def _checkpoint_names(records: Sequence[Record]) -> dict[str | None, dict[str, Any]]:
    """By each file's content, its latest name, and its hash too if another file had that name."""
    names = {run.checkpoint_id: run.checkpoint for run in records if run.checkpoint_id}
    users = Counter(names.values())
    shown = {key: name if users[name] == 1 else f"{name} #{key[:6]}" for key, name in names.items()}
    return {None: {}, **{key: {"weights": name} for key, name in shown.items()}}


def _ran_other_code(run: Record, latest: Record) -> bool:
    # What a network loads may depend on the data, such as on its number of channels.
    other_weights = run.data_id == latest.data_id and run.loaded_id != latest.loaded_id
    return run.source_id != latest.source_id or other_weights


def _row_key(record: Record, differences: Mapping[str, Any]) -> tuple[Any, ...]:
    protocol = {k: v for k, v in record.protocol.items() if k not in COLUMN_PROTOCOL}
    fixed = {key: record.options.get(key) for key in record.tuning.fixed} if record.tuning else {}
    values = {**record.untuned(record.overrides), **fixed, **protocol, **differences}
    changes = {key: spelled({key: value}) for key, value in values.items()}
    narrowed = record.tuning.narrowed if record.tuning else {}
    changes |= {key: spelled_space({key: each}) for key, each in narrowed.items()}
    return *row_names(record), record.transductive, tuple(sorted(changes.items()))


def _variants(cell: list[Record]) -> list[tuple[dict[str, Any], list[Record]]]:
    """Split a cell wherever its records differ in more than seed, with what tells each apart."""
    if len(cell) == 1:
        return [({}, cell)]
    # Seeds that ran different code are different methods, however alike.
    variants = grouped(
        cell, lambda run: (json.dumps(details(run), sort_keys=True), run.source_id, run.loaded_id)
    )
    found = [details(runs[0]) for runs in variants]
    keys = {key for values in found for key in values}
    varying = [key for key in keys if any(d.get(key) != found[0].get(key) for d in found)]
    differences = [{key: values.get(key) for key in varying} for values in found]
    repeats = Counter(map(spelled, differences))
    for values, runs in zip(differences, variants, strict=True):
        if repeats[spelled(values)] > 1:
            values["source"] = runs[0].source_id[:6] + runs[0].loaded_id[:4]
    return list(zip(differences, variants, strict=True))
