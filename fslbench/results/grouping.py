"""Sorts records into the rows and columns of a table. Only training seeds are ever pooled."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from fslbench.results.record import Record
from fslbench.results.statistics import Scores
from fslbench.specs.spec import SETTINGS, SETTINGS_LENGTH, USUAL_PRETRAINING
from fslbench.specs.values import spelled

# These change the test episodes, so they make another column; the others make another row.
EPISODE_PROTOCOL = ("imbalance", "reuse_images", "test_on", "test_split")
USUAL_QUERIES, USUAL_EPISODES = 15, 600


class Column(NamedTuple):
    """Runs that were scored on the same episodes, so that they can be paired."""

    dataset: str
    split: str
    partial: bool
    generated: bool
    on: str
    protocol: str
    data_id: str
    ways: int
    queries: int
    shots: int
    episodes: int
    episodes_id: str

    @classmethod
    def of(cls, record: Record) -> "Column":
        protocol = {key: record.protocol[key] for key in EPISODE_PROTOCOL if key in record.protocol}
        values = cls(*(getattr(record, name) for name in cls._fields))
        return values._replace(protocol=json.dumps(protocol))

    def pairs_with(self, other: "Column") -> bool:
        names = ("ways", "shots", "queries", "episodes", "episodes_id")
        return all(getattr(self, name) == getattr(other, name) for name in names)


# The settings that name a row. Those that name neither a row nor a column are details, which
# are spelt out only where two runs of a cell differ in them.
ROW_SETTINGS = ("method", "label", "backbone", "pretraining", "recipe", "outside_data")
_DETAILS = sorted({*SETTINGS} - {*ROW_SETTINGS, *Column._fields, "seed", "options"})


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

    def scores(self, column: Column) -> Scores:
        return {record.seed: record.episode_accuracies for record in self.cells[column]}


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    columns: list[Column]
    superseded: int  # records of older source code, which are not shown
    retrained: list[Record]  # earlier trainings of the runs shown, which ended with other weights

    def dataset_title(self, column: Column) -> str:
        """The heading above a group of shot counts, with all that tells it from the others."""
        protocol = json.loads(column.protocol)
        title = f"{column.dataset} ({column.split})"
        if "test_on" in protocol:
            title += f" → {protocol.pop('test_on')} ({protocol.pop('test_split', '')})"
        kin = {other.data_id for other in self.columns if other[:6] == column[:6]}
        marks = {
            "generated demo set": column.generated,
            "partial copy": column.partial,
            "validation classes": column.on == "val",
            f"data {column.data_id[:6]}": len(kin) > 1,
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


def arrange(records: Sequence[Record]) -> Grid:
    """Records come from the oldest to the newest, as the store gives them."""
    current: list[Record] = []
    retrained: list[Record] = []
    superseded = 0
    for versions in _versions_of_each_run(records):
        newest, *earlier = {_provenance(record): record for record in reversed(versions)}.values()
        same_code = [
            record for record in earlier if _provenance(record)[0] == _provenance(newest)[0]
        ]
        current.append(versions[-1])
        retrained += same_code
        superseded += len(earlier) - len(same_code)
    rows: dict[tuple[Any, ...], Row] = {}
    for cell in _grouped(current, lambda record: (_row_key(record, {}), Column.of(record))):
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
        row.outdated = {c for c, runs in row.cells.items() if runs[0].source_id != latest.source_id}
    ordered = sorted(rows.values(), key=lambda row: (row.method, row.full_title))
    columns = sorted({column for row in ordered for column in row.cells})
    return Grid(ordered, columns, superseded, retrained)


def _versions_of_each_run(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Records are one run if they agree on what the user set and on all that each code has.

    So a method may gain or lose an option, and still supersede its earlier results.
    """

    def place(record: Record) -> tuple[Any, ...]:
        return *_names(record), record.seed, Column.of(record), spelled(record.protocol)

    for rivals in _grouped(records, place):
        if len(rivals) == 1:
            yield rivals
            continue
        codes = _grouped(rivals, lambda record: record.source_id)
        known = [{key for record in code for key in _details(record)} for code in codes]
        yield from _grouped(rivals, partial(_details_among, set.intersection(*known)))


def _details_among(common: set[str], record: Record) -> str:
    kept = {k: v for k, v in _details(record).items() if k in common or k in record.overrides}
    return json.dumps(kept, sort_keys=True)


def _provenance(record: Record) -> tuple[tuple[str, str], str]:
    """What a record was made from, and what its training came to."""
    return (record.source_id, record.start_id), record.weights_id or record.model_id


def _names(record: Record) -> tuple[Any, ...]:
    return tuple(getattr(record, name) for name in ROW_SETTINGS)


def _row_key(record: Record, differences: Mapping[str, Any]) -> tuple[Any, ...]:
    protocol = {k: v for k, v in record.protocol.items() if k not in EPISODE_PROTOCOL}
    conditions = spelled({**record.overrides, **protocol, **differences})
    return *_names(record), record.transductive, conditions


def _variants(cell: list[Record]) -> list[tuple[dict[str, Any], list[Record]]]:
    """Split a cell wherever its records differ in more than seed, with what tells each apart."""
    if len(cell) == 1:
        return [({}, cell)]
    # Seeds that ran different code are different methods, however alike.
    variants = _grouped(
        cell, lambda run: (json.dumps(_details(run), sort_keys=True), run.source_id)
    )
    details = [_details(runs[0]) for runs in variants]
    keys = {key for values in details for key in values}
    varying = [key for key in keys if any(d.get(key) != details[0].get(key) for d in details)]
    differences = [{key: values.get(key) for key in varying} for values in details]
    repeats = Counter(map(spelled, differences))
    for values, runs in zip(differences, variants, strict=True):
        if repeats[spelled(values)] > 1:
            values["source"] = runs[0].source_id[:6]
    return list(zip(differences, variants, strict=True))


def _details(record: Record) -> dict[str, Any]:
    details = {name: getattr(record, name) for name in _DETAILS}
    details["preprocessing"] = details.pop("preprocessing_id")[:6]
    return record.options | details


def _grouped(records: Iterable[Record], key: Callable[[Record], Any]) -> Sequence[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return list(groups.values())
