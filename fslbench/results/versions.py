"""Chooses among the records of one run: those of older code, and those of another training."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from fslbench.results.places import Column, details, grouped, row_names
from fslbench.results.record import Record
from fslbench.specs.values import spelled


class Choice(NamedTuple):
    current: list[Record]
    superseded: int  # records of older code
    retrained: list[Record]  # other trainings with the same code, which ended with other weights


def choose_versions(records: Sequence[Record], rivals: Sequence[Record]) -> Choice:
    """Of each run, the newest code. Of its trainings, that on the backbone which most share.

    Records come from the oldest to the newest. `rivals` are all that they will be compared with.
    """
    users = Counter(backbone for _, backbone in {(run.id, run.backbone_id) for run in rivals})
    current: list[Record] = []
    retrained: list[Record] = []
    superseded = 0
    for versions in _versions_of_each_run(records):
        newest, *older = grouped(reversed(versions), lambda run: (run.source_id, run.loaded_id))
        trainings = [copies[0] for copies in grouped(newest, lambda run: run.training_id)]
        chosen = max(trainings, key=lambda run: users[run.backbone_id])  # The first wins a tie.
        current.append(chosen)
        retrained += [run for run in trainings if run is not chosen]
        superseded += len(older)
    return Choice(current, superseded, retrained)


def _versions_of_each_run(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Records are one run if they agree on what the user set and on all that each code has.

    So a method may gain or lose an option, and still supersede its earlier results.
    """

    def place(record: Record) -> tuple[Any, ...]:
        return *row_names(record), record.seed, Column.of(record), spelled(record.protocol)

    for alike in grouped(records, place):
        if len(alike) == 1:
            yield alike
            continue
        codes = grouped(alike, lambda record: record.source_id)
        known = [{key for record in code for key in details(record)} for code in codes]
        yield from grouped(alike, partial(_details_among, set.intersection(*known)))


def _details_among(common: set[str], record: Record) -> str:
    kept = {k: v for k, v in details(record).items() if k in common or k in record.overrides}
    return json.dumps(kept, sort_keys=True)
