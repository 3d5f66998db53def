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
from fslbench.specs.spec import SETTINGS_LENGTH, USUAL_PRETRAINING
from fslbench.specs.values import spelled


@dataclass(eq=False)
class Row:
    """One method with one set of choices. Each cell holds its records, one for each seed."""

    method: str
    label: str | None
    backbone: str
    pretraining: str | None
    recipe: str
    outside_data: bool
    transductive: bool
    conditions: str  # whatever else sets the row apart
    cells: dict[Column, list[Record]] = field(default_factory=dict)
    outdated: set[Column] = field(default_factory=set)  # they ran other code than the newest run

    @property
    def title(self) -> str:
        name = f"{self.label}: {self.method}" if self.label else self.method
        return f"{name} ({self.conditions})" if self.conditions else name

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
        protocol = json.loads(column.protocol)
        kin = {other.data_id for other in self.columns if other[:6] == column[:6]}
        paths = [self._paths.get(data_id) for data_id in kin]
        by_path = len(kin) > 1 and all(paths) and len(set(paths)) == len(paths)
        title = f"{self._paths[column.data_id] if by_path else column.dataset} ({column.split})"
        if "test_on" in protocol:
            title += f" → {protocol.pop('test_on')} ({protocol.pop('test_split', '')})"
        marks = {
            "generated demo set": column.generated,
            "partial copy": column.partial,
            "validation classes": column.on == "val",
            f"data {column.data_id[:6]}": len(kin) > 1 and not by_path,
            spelled(protocol): protocol,
            f"{column.ways}-way": True,
            f"{column.queries} queries": column.queries != USUAL_QUERIES,
        }
        return ", ".join([title, *(mark for mark, applies in marks.items() if applies)])

    def shots_title(self, column: Column) -> str:
        title = f"{column.shots}-shot"
        if column.episodes != USUAL_EPISODES:
            title += f", {column.episodes} episode{'s' * (column.episodes > 1)}"
        if sum(other[:-1] == column[:-1] for other in self.columns) > 1:
            title += f", episodes {column.episodes_id[:6]}"
        return title

    def title(self, column: Column) -> str:
        return f"{self.dataset_title(column)}, {self.shots_title(column)}"

    @cached_property
    def _paths(self) -> dict[str, str]:
        runs = (run for row in self.rows for cell in row.cells.values() for run in cell)
        return {run.data_id: run.location.path for run in runs if run.location}


def arrange(records: Sequence[Record], rivals: Sequence[Record] = ()) -> Grid:
    """Records come from the oldest to the newest. `rivals` are others to be compared with."""
    current, superseded, retrained = choose_versions(records, [*records, *rivals])
    rows: dict[tuple[Any, ...], Row] = {}
    for cell in grouped(current, lambda record: (_row_key(record, {}), Column.of(record))):
        column = Column.of(cell[0])
        for differences, runs in _variants(cell):
            key = _row_key(runs[0], differences)
            if key in rows and column in rows[key].cells:  # An old default, and now an override.
                key = _row_key(runs[0], differences | {"run": runs[0].id[:SETTINGS_LENGTH]})
            rows.setdefault(key, Row(*key)).cells[column] = sorted(runs, key=lambda run: run.seed)
    place = {record.id: number for number, record in enumerate(records)}
    for row in rows.values():
        latest = max(
            (run for runs in row.cells.values() for run in runs), key=lambda r: place[r.id]
        )
        row.outdated = {c for c, runs in row.cells.items() if _ran_other_code(runs[0], latest)}
    ordered = sorted(rows.values(), key=lambda row: (row.method, row.full_title))
    columns = sorted({column for row in ordered for column in row.cells})
    return Grid(ordered, columns, superseded, retrained)


def _ran_other_code(run: Record, latest: Record) -> bool:
    # What a network loads may depend on the data, such as on its number of channels.
    other_weights = run.data_id == latest.data_id and run.loaded_id != latest.loaded_id
    return run.source_id != latest.source_id or other_weights


def _row_key(record: Record, differences: Mapping[str, Any]) -> tuple[Any, ...]:
    protocol = {k: v for k, v in record.protocol.items() if k not in COLUMN_PROTOCOL}
    conditions = spelled({**record.overrides, **protocol, **differences})
    return *row_names(record), record.transductive, conditions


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
