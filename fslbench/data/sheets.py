"""CSV files as people and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fslbench.support.errors import UserError
from fslbench.support.files import read_lines, read_text

DELIMITERS = ",;\t"
LINES_ABOVE_HEADER = 20
Columns = Mapping[str, Collection[str]]  # each column's key, and the headings that it goes by


class Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]
    cells: list[str]  # the headings as they are written


def heading(text: str) -> str:
    return re.sub(r"[\s_-]+", "", text).lower()


def find_header(path: Path, required: Columns) -> Header | None:
    """The first line that names every required column. A title may stand above it."""
    for number, line in enumerate(islice(read_lines(path, "replace"), LINES_ABOVE_HEADER), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            headings = [heading(cell) for cell in cells]
            if len(cells) > 1 and all(set(names) & set(headings) for names in required.values()):
                return Header(number, delimiter, headings, [cell.strip() for cell in cells])
    return None


def read_rows(
    path: Path, required: Columns, optional: Columns | None = None
) -> Iterator[dict[str, str]]:
    """Each row that is not empty, by column key, with its place in the file under "where"."""
    header = find_header(path, required)
    if header is None:
        read_text(path)  # If the encoding is the cause, this says so.
        wanted = " and ".join(f"'{key}'" for key in required)
        raise UserError(f"{path} needs a header row with the columns {wanted}.")
    positions = column_positions(path, header.headings, {**required, **(optional or {})})
    body = islice(read_lines(path), header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [heading(cell) for cell in cells] == header.headings:
                continue
            where = f"{path}, line {header.line + reader.line_num}"
            if any(cells[len(header.headings) :]):
                raise UserError(f"{where}: more cells than columns. Quote text that has a comma.")
            row = {key: cells[at] if at < len(cells) else "" for key, at in positions.items()}
            for key in required:
                if not row[key]:
                    raise UserError(f"{where}: the {key} is empty.")
            yield {**row, "where": where}
    except csv.Error as error:
        raise UserError(f"{path}, line {header.line + reader.line_num}: {error}.") from None


def column_positions(path: Path, headings: list[str], columns: Columns) -> dict[str, int]:
    """Where each column is. Its own key wins over its other names; a tie is refused."""
    positions = {}
    for key, names in columns.items():
        wanted = [key] if key in headings and key in names else names
        matches = [at for at, text in enumerate(headings) if text in wanted]
        if len(matches) > 1:
            rivals = " and ".join(f"'{headings[at]}'" for at in matches)
            raise UserError(f"{path}: both {rivals} could be the {key}. Name just one '{key}'.")
        if matches:
            positions[key] = matches[0]
    return positions
