"""How figures look: sized for one column of a two-column paper, and legible in grey."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from fslbench.support.console import printable

COLUMN_INCHES = 3.25
HIGHLIGHTED, MUTED = "#0072b2", "#777777"
# Okabe and Ito's, which the colour-blind can tell apart. With the markers they give 56 looks.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^Dv<>P"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a user's name is just that.
    "svg.fonttype": "none",
    "svg.hashsalt": "fslbench",  # The same runs then give the same file.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "figure.constrained_layout.use": True,
}


@contextmanager
def new_canvas() -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer has its own fonts.
        yield Figure(dpi=150)


def save(canvas: Figure, file: IO[bytes], format: str) -> None:
    for text in canvas.findobj(Text):
        text.set_text(printable(text.get_text(), lines=True))
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    canvas.savefig(file, format=format, metadata=undated.get(format))


def look(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def fitted(text: str, width: int = 46, lines: int = 2) -> str:
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="…")


def panels(
    canvas: Figure, rows: int, names: dict[int, str], columns: int = 1, inches: float = 1.9
) -> Any:
    """Axes [rows, columns], above a legend in which each name has the look of its number."""
    labels = list(map(fitted, names.values()))
    across = 2 if max(map(len, labels), default=0) <= 21 else 1
    lines = -(-sum(label.count("\n") + 1 for label in labels) // across)
    canvas.set_size_inches(COLUMN_INCHES, inches * rows + 0.16 * lines + 0.1)
    handles = [Line2D([], [], **look(number)) for number in names]
    canvas.legend(handles, labels, loc="outside lower center", ncols=across, columnspacing=1)
    return canvas.subplots(rows, columns, squeeze=False)
