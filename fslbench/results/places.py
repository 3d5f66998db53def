"""Where a record belongs in a table: which of its settings name a column, a row, or neither."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fslbench.results.record import Record
from fslbench.specs.sizes import Size, in_order
from fslbench.specs.spec import SETTINGS

# These change the benchmark, so they make another column; the others make another row.
COLUMN_PROTOCOL = (
    "crop",
    "group_column",
    "groups",
    "sampler",
    "imbalance",
    "label_column",
    "path_column",
    "namesakes",
    "reuse_images",
    "test_on",
    "test_split",
)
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
    ways: Size
    queries: Size
    shots: Size
    episodes: int
    episodes_id: str

    @classmethod
    def of(cls, record: Record) -> Column:
        protocol = {key: record.protocol[key] for key in COLUMN_PROTOCOL if key in record.protocol}
        values = cls(*(getattr(record, name) for name in cls._fields))
        return values._replace(protocol=json.dumps(protocol))

    def __lt__(self, other: Any) -> bool:
        return self._order < other._order

    @property
    def _order(self) -> tuple[Any, ...]:
        return *self[:7], *map(in_order, (self.ways, self.queries, self.shots)), *self[10:]

    @property
    def benchmark(self) -> tuple[Any, ...]:
        """What its heading says of the data. Two datasets of one name may share it."""
        return self[: self._fields.index("data_id")]

    def pairs_with(self, other: Column) -> bool:
        names = ("ways", "shots", "queries", "episodes", "episodes_id")
        return all(getattr(self, name) == getattr(other, name) for name in names)


# The settings that name a row. Those that name neither a row nor a column are details, which
# are spelt out only where two runs of a cell differ in them.
ROW_SETTINGS = ("method", "label", "backbone", "pretraining", "recipe", "outside_data", "budget")
_DETAILS = sorted({*SETTINGS} - {*ROW_SETTINGS, *Column._fields, "seed", "options", "tuning"})


def row_names(record: Record) -> tuple[Any, ...]:
    return tuple(getattr(record, name) for name in ROW_SETTINGS)


def details(record: Record) -> dict[str, Any]:
    values = {name: getattr(record, name) for name in _DETAILS}
    values["names"] = (values.pop("names_id") or "")[:6]
    values["preprocessing"] = values.pop("preprocessing_id")[:6]
    return record.untuned(record.options) | values


def grouped(records: Iterable[Record], key: Callable[[Record], Any]) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return list(groups.values())
