"""Which stored runs a table or a figure shows, and in what order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fslbench.results.grouping import Grid, Row, arrange
from fslbench.results.places import Column
from fslbench.results.record import Record
from fslbench.results.selectors import check_on, of_dataset, select
from fslbench.suites.suite import load_suite
from fslbench.support.errors import unknown


class Selection:
    """`on` is test by default, or val for a suite of such runs."""

    def __init__(
        self,
        records: list[Record],
        methods: Sequence[str] = (),
        datasets: Sequence[str] = (),
        shots: Sequence[int | str] = (),
        suite: Path | str | None = None,
        recipe: str | None = None,
        on: str | None = None,
    ) -> None:
        check_on(on)
        self.suite = load_suite(suite, recipe) if suite else None
        self._requests = self.suite.answered(records) if self.suite else {}
        if self.suite:
            records = [run for run in records if run.id in self._requests]
        elif recipe:
            records = [run for run in records if run.recipe == recipe]
        self._datasets = _numbered([_of_dataset(records, name) for name in datasets])
        records = [run for run in records if run.id in self._datasets or not datasets]
        self._methods = _numbered([select(records, selector) for selector in methods])
        records = [run for run in records if run.id in self._methods or not methods]
        known = {str(run.shots) for run in records}
        for count in {*map(str, shots)} - known:
            raise unknown("number of shots among the stored runs", count, known)
        self.matches = [run for run in records if not shots or str(run.shots) in map(str, shots)]
        only_val = suite and all(run.on == "val" for run in self.matches)
        on = on or ("val" if only_val else "test")
        self.records = [run for run in self.matches if run.on == on]
        hidden = len(self.matches) - len(self.records) if on == "test" else 0
        self.remarks = [f"{hidden} run(s) on validation classes: see --on val."] * bool(hidden)

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(column.dataset for column in self.grid.columns))

    @cached_property
    def grid(self) -> Grid:
        """In the order that the user gave, then in the suite's."""
        grid = arrange(self.records)
        first = {column: row.cells[column][0].id for row in grid.rows for column in row.cells}
        of_data: dict[object, tuple[int, int]] = {}
        for column, run in first.items():
            place = self._datasets.get(run, 0), self._requests.get(run, 0)
            of_data[column.benchmark] = min(place, of_data.get(column.benchmark, place))

        def column_place(column: Column) -> tuple[int, int]:
            return of_data[column.benchmark]

        rows, columns = sorted(grid.rows, key=self._place), sorted(grid.columns, key=column_place)
        return replace(grid, rows=rows, columns=columns)

    @cached_property
    def groups(self) -> dict[Row, str | None]:
        if self.suite is None:
            return {}
        return {row: self.suite.places[self._place(row)[-1]].group for row in self.grid.rows}

    def _place(self, row: Row) -> tuple[int, int, int]:
        request = min(self._requests.get(run.id, 0) for run in row.runs)
        entry = self.suite.places[request].number if self.suite else 0
        return min(self._methods.get(run.id, 0) for run in row.runs), entry, request


def _numbered(matches: list[list[Record]]) -> dict[str, int]:
    """For each run's id, the first list that holds it."""
    return {run.id: number for number, runs in reversed(list(enumerate(matches))) for run in runs}


def _of_dataset(records: list[Record], name: str) -> list[Record]:
    if not (matches := of_dataset(records, name)):
        known = {run.location.path if run.location else run.dataset for run in records}
        raise unknown("dataset among the stored runs", name, known)
    return matches
