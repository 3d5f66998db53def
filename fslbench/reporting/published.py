"""Figures from the papers, placed under the measured columns that they resemble."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fslbench.results.grouping import Grid
from fslbench.results.places import USUAL_QUERIES, Column
from fslbench.results.record import Record
from fslbench.specs.spec import AUTOMATIC, GIVEN, UNDIVIDED
from fslbench.support.errors import listed

FIGURES = Path(__file__).with_name("published.csv")


class PublishedFigure(NamedTuple):
    accuracy: float
    ci95: float | None
    differences: str  # how its protocol departs from the column's


@dataclass
class PublishedRow:
    source: str
    method: str
    backbone: str
    transductive: bool
    outside_data: bool
    figures: dict[Column, PublishedFigure] = field(default_factory=dict)


def published_rows(grid: Grid) -> list[PublishedRow]:
    """Rows for the complete benchmarks in a table. A partial copy never gets any."""
    columns = [
        column
        for column in grid.columns
        if (column.partial, column.on, column.protocol) == (False, "test", "{}")
        and column.split
        not in (AUTOMATIC, GIVEN, UNDIVIDED)  # A user's folder, whatever it is called.
    ]
    rows: dict[tuple[str, ...], PublishedRow] = {}
    with FIGURES.open(encoding="utf-8", newline="") as file:
        entries = list(csv.DictReader(file))
    for column in columns:
        for entry in entries:
            ours = {"dataset": column.dataset, "ways": column.ways, "shots": column.shots}
            if any(entry[key] != str(value) for key, value in ours.items()):
                continue
            names = (entry["source"], entry["method"], entry["backbone"])
            marks = ("transductive" in entry["marks"], "outside" in entry["marks"])
            row = rows.setdefault((*names, entry["marks"]), PublishedRow(*names, *marks))
            ci95 = float(entry["ci95"]) if entry["ci95"] else None
            differences = _differences(entry, column, grid)
            row.figures[column] = PublishedFigure(float(entry["accuracy"]), ci95, differences)
    sources = list(dict.fromkeys(row.source for row in rows.values()))
    return sorted(rows.values(), key=lambda row: sources.index(row.source))


def _differences(entry: dict[str, str], column: Column, grid: Grid) -> str:
    runs = [run for row in grid.rows for run in row.cells.get(column, ())]
    sizes = {run.image_size for run in runs}
    copies = sorted({copy for run in runs if (copy := _enlarged_from(run))})
    size = entry["image_size"]
    differences = {
        f"split {entry['split'] or 'not stated'}": entry["split"] != column.split,
        f"{size} px images" if size else "image size not stated": sizes != {int(size or 0)},
        f"ours are enlarged from a copy of {listed(copies)}": copies,
        "another number of queries": column.queries != USUAL_QUERIES,
    }
    return ", ".join(text for text, applies in differences.items() if applies)


def _enlarged_from(run: Record) -> str | None:
    if run.source_size is None and run.dataset == "mini-imagenet" and (run.image_size or 0) > 84:
        return "unrecorded size"  # The download has 84 px.
    return f"{run.source_size} px" if run.enlarged else None
