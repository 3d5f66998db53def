"""Writes a table as text, Markdown, LaTeX, CSV or JSON. Users' names stay text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from itertools import groupby
from typing import Any

from tabulate import tabulate

from fslbench.reporting.layout import Cell, Table
from fslbench.support.console import printable

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would take these as options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "Δ": r"$\Delta$",
    "²": r"$^2$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"\S{}",
    "¶": r"\P{}",
}


def dataset_spans(table: Table) -> list[tuple[str, int]]:
    """Each dataset's title, and how many columns it stands above."""
    return [(title, len(list(run))) for title, run in groupby(top for top, _ in table.headings)]


def as_text(table: Table) -> str:
    # Each dataset's title stands once, wrapped at its commas so that columns stay narrow.
    tops = [
        text
        for title, span in dataset_spans(table)
        for text in (printable(title).replace(", ", ",\n"), *[""] * (span - 1))
    ]
    lines = [top.splitlines() for top in tops]
    height = max(map(len, lines))
    headings = ["\n" * height + heading for heading in table.leading] + [
        "\n".join([*top, *[""] * (height - len(top)), own])
        for top, (_, own) in zip(lines, table.headings, strict=True)
    ]
    body = _written(table, printable, "{} *")
    notes = [printable(note).replace("Bold:", "*", 1) for note in table.notes]
    return "\n".join([tabulate(body, headings, disable_numparse=True), "", *notes])


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~&$#!@])", r"\\\1", printable(text))

    headings = [*table.leading, *(escape(f"{top}, {own}") for top, own in table.headings)]
    grid = tabulate(_written(table, escape, "**{}**"), headings, "github", disable_numparse=True)
    return "\n".join([grid, "", *map(escape, table.notes)])


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in printable(text))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    tops, rules, column = [], [], len(table.leading) + 1
    for title, span in dataset_spans(table):
        stacked = r"\\".join(map(escape, title.split(", ")))
        tops.append(rf"\multicolumn{{{span}}}{{c}}{{\shortstack{{{stacked}}}}}")
        rules.append(rf"\cmidrule(lr){{{column}-{column + span - 1}}}")
        column += span
    body = [line(cells) for cells in _written(table, escape, r"\textbf{{{}}}")]
    if table.published:
        body.insert(len(table.grid.rows), r"\midrule")
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            rf"\begin{{tabular}}{{{'l' * len(table.leading)}{'c' * len(table.headings)}}}",
            r"\toprule",
            line([""] * len(table.leading) + tops),
            " ".join(rules),
            line([*table.leading, *(escape(own) for _, own in table.headings)]),
            r"\midrule",
            *body,
            r"\bottomrule",
            *(
                line([rf"\multicolumn{{{column - 1}}}{{l}}{{\footnotesize {escape(note)}}}"])
                for note in table.notes
            ),
            r"\end{tabular}",
        ]
    )


def as_csv(table: Table) -> str:
    entries = list(_entries(table))
    return write_csv(list({key: None for entry in entries for key in entry}), entries).rstrip("\n")


def as_json(table: Table) -> str:
    return json.dumps(list(_entries(table)), indent=1)


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
    "json": as_json,
}


def write_csv(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """CSV in which no text can be taken for a formula by a spreadsheet."""

    def inert(value: Any) -> Any:
        if isinstance(value, list):
            value = " ".join(map(str, value))
        value = printable(value) if isinstance(value, str) else value
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    output = io.StringIO()
    writer = csv.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)
    return output.getvalue()


def _written(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    def write(cell: Cell) -> str:
        return bold.format(escape(cell.text)) if cell.bold else cell.text and escape(cell.text)

    return [[write(cell) for cell in line] for line in table.body]


def _entries(table: Table) -> Iterator[dict[str, Any]]:
    """One entry for each filled cell, for programs to read."""
    for column, scores in table.scores.items():
        for score in scores:
            row, gap = score.row, score.gap
            yield {
                **{f.name: getattr(row, f.name) for f in fields(row) if f.name != "cells"},
                **column._asdict(),
                "accuracy": score.accuracy.mean,
                **score.pool.accuracy.intervals(),
                "interval": score.pool.accuracy.shown_interval,
                "best": score.best,
                "seeds": score.seeds,
                "trainings": len(score.pool.trainings),
                "outdated": column in row.outdated,
                "published": None,
                **({"difference": gap.shown.mean, **gap.intervals("difference_")} if gap else {}),
                **({"worst": score.worst} if "worst" in table.extras else {}),
                "training_seconds": score.training_seconds,
                "episode_seconds": score.episode_seconds,
                "runs": [record.id for record in row.cells[column]],
            }
    for published in table.published:
        for column, figure in published.figures.items():
            yield {
                "method": published.method,
                "backbone": published.backbone,
                "transductive": published.transductive,
                "outside_data": published.outside_data,
                **{key: getattr(column, key) for key in ("dataset", "ways", "shots")},
                "accuracy": figure.accuracy,
                "ci95": figure.ci95,
                "published": published.source,
                "conditions": figure.differences,
            }
