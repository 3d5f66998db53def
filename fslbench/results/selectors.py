"""Selectors: a method, a label, a run's id, or a method with conditions (`d2gan:ar=false`)."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fslbench.results.grouping import Row, arrange
from fslbench.results.record import Record
from fslbench.results.titles import method_name
from fslbench.specs.location import Location
from fslbench.specs.request import Protocol
from fslbench.specs.values import equal
from fslbench.support.errors import UserError, listed, unknown
from fslbench.support.files import name_of_dataset

SHORTEST_ID = 6
_USUAL_PROTOCOL = Protocol().model_dump()
_FIELDS = set(Record.model_fields) - {"options", "overrides", "protocol", "episode_accuracies"}


def select(records: Sequence[Record], selector: str) -> list[Record]:
    """All the records that a selector matches. There is at least one."""
    if not records:
        raise UserError("No runs are stored here. Start with `fslbench run`, or give --results.")
    if labelled := [record for record in records if record.label == selector]:
        return labelled
    name, _, text = selector.partition(":")
    named = [
        record for record in records if name in (record.method, record.label, method_name(record))
    ] or [record for record in records if len(name) >= SHORTEST_ID and record.id.startswith(name)]
    if not named:
        known = {text for record in records for text in (record.method, record.label) if text}
        raise unknown("method, label or run id", name, known)
    for condition in filter(None, text.split(",")):
        key, equals, wanted = (part.strip() for part in condition.partition("="))
        if not equals:
            raise UserError(f"In '{selector}', the condition '{condition}' must be KEY=VALUE.")
        values = [_values(record) for record in named]
        if not any(key in known for known in values):
            raise unknown(f"condition on {name}", key, {key for known in values for key in known})
        named = [r for r, known in zip(named, values, strict=True) if equal(known.get(key), wanted)]
        if not named:
            found = listed(sorted({json.dumps(known.get(key), default=str) for known in values}))
            raise UserError(f"No run matches '{selector}': the runs have {key} = {found}.")
    return named


def check_on(on: str | None) -> None:
    if on not in (None, "test", "val"):
        raise unknown("value of --on", str(on), ("test", "val"))


def of_dataset(records: Sequence[Record], dataset: Path | str) -> list[Record]:
    """The records of a name, or of the data at a path: not those of another folder of its name."""
    if named := [record for record in records if record.dataset == dataset]:
        return named
    name, here = name_of_dataset(Path(dataset).absolute()), Location.of(dataset)
    located = [(run, run.location) for run in records if run.dataset == name and run.location]
    # A project that was moved, or is someone else's, still has the same short path.
    found = [run for run, location in located if location.id == here.id] or [
        run for run, location in located if location.path == here.path
    ]
    data = {run.data_id for run in found}
    return [r for r in records if r.dataset == name and (r.data_id in data or not r.location)]


def only_row(rows: Sequence[Row], selector: str) -> Row:
    if len(rows) > 1:
        matches = "".join(f"\n  {row.full_title}, such as run {row.runs[0].id}" for row in rows)
        raise UserError(
            f"'{selector}' is ambiguous. Add conditions (METHOD:KEY=VALUE,...) or give an id:"
            f"{matches}"
        )
    return rows[0]


def select_run(records: Sequence[Record], selector: str) -> Record:
    """The one run that a selector means."""
    rows = arrange(select(records, selector)).rows
    runs = [(row, run) for row in rows for run in row.runs]
    # Runs that differ only in their test protocol share one trained model.
    if len(rows) > 1 or len({run.model_id for _, run in runs}) > 1:
        matches = "".join(
            f"\n  {run.id}: {row.full_title}, {run.dataset}, {run.shots}-shot, seed {run.seed}"
            for row, run in runs
        )
        raise UserError(f"'{selector}' is ambiguous. Give one of these ids:{matches}")
    return runs[0][1]


def settings_of(record: Record) -> dict[str, Any]:
    """Its options and the protocol's, defaults included."""
    return _USUAL_PROTOCOL | record.protocol | record.options


def _values(record: Record) -> dict[str, Any]:
    own = {name: getattr(record, name) for name in (*_FIELDS, "episodes")}
    own["weights"] = record.checkpoint
    own["trials"] = record.tuning.trials if record.tuning else 0
    return settings_of(record) | own
