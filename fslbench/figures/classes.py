"""Each class's accuracy, beside the images that are missed most often."""

import numpy as np
from matplotlib.figure import Figure, SubFigure

from fslbench.data.image_store import Store
from fslbench.figures.accuracy import title
from fslbench.figures.style import COLUMN_INCHES, HIGHLIGHTED, fitted
from fslbench.reporting.layout import Table
from fslbench.reporting.scores import Score
from fslbench.results.record import Record
from fslbench.support.cache import entry_path, is_intact
from fslbench.support.console import warn
from fslbench.support.errors import UserError

MOST_CLASSES, MOST_PANELS, IMAGES, INCHES_PER_CLASS = 20, 6, 3, 0.24


def classes(canvas: Figure, table: Table) -> None:
    """The accuracy of the hardest classes, and their most often missed images."""
    scores = [score for each in table.scores.values() for score in each]
    if len(scores) > MOST_PANELS:
        raise UserError(
            f"That would be {len(scores)} panels. Choose up to {MOST_PANELS}, as in "
            f"`fslbench plot classes {scores[0].row.method} --shots {scores[0].column.shots}`."
        )
    draw_classes(canvas, table, scores)


def draw_classes(canvas: Figure, table: Table, scores: list[Score]) -> None:
    if not (scores := [score for score in scores if score.class_accuracies]):
        raise UserError("These records hold no accuracies by class. Repeat their runs.")
    counts = [min(MOST_CLASSES, len(score.class_accuracies)) for score in scores]
    heights = [0.85 + INCHES_PER_CLASS * count for count in counts]
    canvas.set_size_inches(COLUMN_INCHES, sum(heights))
    grid = canvas.subfigures(len(scores), squeeze=False, height_ratios=heights)
    for panel, score in zip(grid[:, 0], scores, strict=True):
        name = fitted(table.row_names.legend(score.row), lines=1)
        panel.suptitle(f"{name}\n{title(table, score.column)}", fontsize=8)
        _panel(panel, score)


def _panel(panel: SubFigure, score: Score) -> None:
    names, count = list(score.class_accuracies)[:MOST_CLASSES], len(score.class_accuracies)
    missed = _missed_images(score.pool.records[0])
    bars, *pictures = panel.subplots(
        1, 1 + bool(missed), squeeze=False, sharey=True, width_ratios=[2, 1][: 1 + bool(missed)]
    )[0]
    bars.barh(
        range(len(names)), list(score.class_accuracies.values())[: len(names)], color=HIGHLIGHTED
    )
    bars.set_yticks(range(len(names)), [fitted(name, 20) for name in names], fontsize=7)
    hardest = f", hardest {len(names)}" * (count > len(names))
    bars.set(xlabel=f"Accuracy (%){hardest}", xlim=(0, 100))
    for axes in pictures:
        for place, name in enumerate(names):
            for slot, image in enumerate(missed.get(name, ())):
                extent = (slot + 0.04, slot + 0.96, place + 0.46, place - 0.46)
                shown = {"cmap": "gray", "vmin": 0, "vmax": 255, "interpolation": "none"}
                axes.imshow(image, extent=extent, aspect="auto", **shown)
        axes.set(xlim=(0, IMAGES), xlabel="Most missed", xticks=[])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    bars.set_ylim(len(names) - 0.5, -0.5)


def _missed_images(run: Record) -> dict[str, list[np.ndarray]]:
    """Records hold no pixels, so these come from this machine's cache."""
    folder = entry_path("images", run.images_id or "none")
    if not is_intact(folder):
        warn(f"The images of run {run.id} are not in this machine's cache, and are left out.")
        return {}
    store = Store(folder)
    found: dict[str, list[np.ndarray]] = {}
    for each in () if store.holds_features else run.missed:
        for row in np.flatnonzero(store.identities == np.uint64(int(each.image, 16)))[:1]:
            found.setdefault(each.label, []).append(store.inputs[row].transpose(1, 2, 0))
    return found
