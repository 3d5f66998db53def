"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from fslbench.reporting.layout import Score
from fslbench.support.console import printable

HIGHLIGHTED, MUTED = "#1f5fa8", "#777777"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A dollar sign in a user's name is just that.
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer has its own fonts.
        yield


def interval_chart(scores: Sequence[Score]) -> bytes:
    with chart_style():
        figure = Figure(figsize=(8, 0.7 + 0.24 * len(scores)))
        axes = figure.subplots()
        for place, score in enumerate(scores):
            colour = HIGHLIGHTED if score.best else MUTED
            axes.errorbar(
                score.accuracy.mean, place, xerr=score.accuracy.ci95, fmt="o", color=colour
            )
        axes.set_yticks(range(len(scores)), [_name(score) for score in scores])
        axes.set(xlabel="Accuracy (%), with its 95% interval", ylim=(len(scores) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
        return _svg(figure)


def learning_curves(scores: Sequence[Score]) -> bytes | None:
    """Validation accuracy and loss, in a pair of panels for each kind of stage."""
    stages: dict[str, dict[str, tuple[str, Any]]] = {}
    for score in scores:
        for stage in score.row.cells[score.column][0].stages:
            # A stage that several methods share is drawn once.
            backbone = f"{score.row.backbone}, {score.row.pretraining}"
            name = backbone if stage.name == "pretraining" else _name(score)
            stages.setdefault(stage.name, {})[repr(stage.points)] = name, stage
    if not stages:
        return None
    with chart_style():
        figure = Figure(figsize=(10, 2.6 * len(stages)))
        panels = figure.subplots(len(stages), 2, squeeze=False)
        for (title, curves), (accuracy, loss) in zip(stages.items(), panels, strict=True):
            for _, stage in curves.values():
                steps = [point.step for point in stage.points]
                accuracy.plot(steps, [point.accuracy for point in stage.points], ".-")
                loss.plot(steps, [point.loss for point in stage.points], ".-")
            accuracy.set(xlabel=f"Step ({printable(title)})", ylabel="Validation accuracy (%)")
            loss.set(xlabel=f"Step ({printable(title)})", ylabel="Training loss")
            names = [printable(name) for name, _ in curves.values()]
            loss.legend(loss.lines, names, loc="upper left", bbox_to_anchor=(1, 1))
        return _svg(figure)


def _name(score: Score) -> str:
    title = printable(score.row.full_title)
    return title if len(title) <= 70 else title[:69] + "…"


def _svg(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="svg", metadata={"Date": None})
    return output.getvalue()
