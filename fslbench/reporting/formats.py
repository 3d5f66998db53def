"""Writes a table as text, Markdown, CSV or JSON. Users' names stay text in each."""

import csv
import io
import json
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rich.cells import cell_len, chop_cells, set_cell_size

from fslbench.reporting.caption import caption, notes
from fslbench.reporting.latex import as_latex, as_tabular
from fslbench.reporting.layout import Block, Cell, Table
from fslbench.results.selectors import settings_of
from fslbench.support.console import printable

ROW_KEYS = (
    *("method", "label", "backbone", "pretraining", "recipe"),
    *("outside_data", "transductive", "uses_validation", "conditions", "trials"),
)
GAP, NARROWEST = 2, 20


def as_text(table: Table) -> str:
    width = max(NARROWEST, table.width or shutil.get_terminal_size().columns)
    blocks = table.blocks(lambda block: _span(_widths(block, width // 2)) <= width)
    sentences = [printable(each).replace("Bold:", "*", 1) for each in caption(table) + notes(table)]
    lines = [line for sentence in sentences for line in _wrapped(sentence, width)]
    return "\n\n".join([*(_text_block(block, width) for block in blocks), "\n".join(lines)])


def _text_block(block: Block, width: int) -> str:
    widths, leading = _widths(block, width // 2), len(block.leading)
    while _span(widths) > width and max(widths) > 2:  # Even one column of results is too wide.
        widths[widths.index(max(widths))] -= 1

    def lines(texts: Iterable[str], widths: list[int]) -> Iterator[str]:
        cells = [_wrapped(text, each) for text, each in zip(texts, widths, strict=True)]
        for number in range(max(map(len, cells))):
            parts = ("".join(cell[number : number + 1]) for cell in cells)
            yield (" " * GAP).join(map(set_cell_size, parts, widths, strict=True)).rstrip()

    spans, first = [_span(widths[:leading])], leading
    for _, strips in block.spans:
        spans.append(_span(widths[first : first + len(strips)]))
        first += len(strips)
    written = [
        *lines(["", *(title for title, _ in block.spans)], spans),
        *lines((strip.heading for strip in block.strips), widths),
    ]
    for group, rows in block.sections:
        written += lines(("-" * each for each in widths), widths)
        written += _wrapped(f"{group}:", width) if group else []
        written += (line for row in rows for line in lines(map(_starred, row), widths))
    return "\n".join(written)


def _widths(block: Block, most: int) -> list[int]:
    texts = ([strip.heading, *map(_starred, strip.cells)] for strip in block.strips)
    widths = [min(most, max(map(cell_len, each))) for each in texts]
    return block.widened(widths, cell_len, GAP, most)


def _span(widths: list[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)


def _starred(cell: Cell) -> str:
    return printable(str(cell)) + " *" * cell.bold


def _wrapped(text: str, width: int) -> list[str]:
    """Some scripts take two places for a character."""
    lines = textwrap.wrap(printable(text), width, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def as_markdown(table: Table) -> str:
    def fits(block: Block) -> bool:
        return not table.width or max(map(len, _markdown_block(block))) <= table.width

    blocks = ["\n".join(_markdown_block(block)) for block in table.blocks(fits)]
    return "\n\n".join([*blocks, "\n".join(map(_markdown, caption(table) + notes(table)))])


def _markdown_block(block: Block) -> list[str]:
    def written(cell: Cell) -> str:
        text = f"**{_markdown(cell.text)}**" if cell.bold else _markdown(cell.text)
        return f"{text} {cell.marks}".strip()

    rows = [[_markdown(f"{strip.top} {strip.heading}".strip()) for strip in block.strips]]
    rows.append(["---"] * len(block.strips))
    for group, cells in block.sections:
        rows += [[f"*{_markdown(group)}*", *[""] * (len(block.strips) - 1)]] if group else []
        rows += (list(map(written, row)) for row in cells)
    return [f"| {' | '.join(row)} |" for row in rows]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$#!@])", r"\\\1", printable(text))


def as_csv(table: Table) -> str:
    entries = list(_entries(table))
    return write_csv(list({key: None for entry in entries for key in entry}), entries).rstrip("\n")


def as_json(table: Table) -> str:
    return json.dumps(list(_entries(table)), indent=1)


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "tabular": as_tabular,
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


def _entries(table: Table) -> Iterator[dict[str, Any]]:
    """One entry for each filled cell, for programs to read."""
    for column, scores in table.scores.items():
        for score in scores:
            row, gap = score.row, score.gap
            yield {
                **{key: getattr(row, key) for key in ROW_KEYS},
                "name": table.row_names.name(row),
                "group": table.groups.get(row),
                **{
                    f"option_{key}": settings_of(row.cells[column][0]).get(key)
                    for key in table.options
                },
                **column._asdict(),
                "accuracy": score.accuracy.mean,
                **score.pool.accuracy.intervals(),
                "interval": score.pool.accuracy.shown_interval,
                "best": score.best,
                "seeds": [run.seed for run in row.cells[column]],
                "trainings": len(score.pool.trainings),
                **({"mean_rank": table.mean_ranks.get(row)} if table.mean_ranks else {}),
                "outdated": column in row.outdated,
                "published": None,
                **({"difference": gap.shown.mean, **gap.intervals("difference_")} if gap else {}),
                **{extra.key: extra.value(score) for extra in table.extras},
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
