"""A figure of each GAN's gain over its control."""

from itertools import product

from benchmarks.reference import records as runs
from fslbench.figures.style import HIGHLIGHTED, MUTED, new_canvas, save
from fslbench.reporting.scores import with_interval
from fslbench.results.comparison import Comparison, compare_among
from fslbench.results.statistics import LEVEL
from fslbench.results.titles import dataset_name

FIGURE = runs.ROOT / "docs/gains.svg"
RIVALS = {
    "D²GAN": ("d2gan", "logreg"),
    "MetaGAN+MAML": (runs.METAGAN_MAML, runs.MAML),
    "MetaGAN+RN": (runs.METAGAN_RN, runs.RN),
}


def gains(shots: int) -> dict[str, Comparison]:
    found = {}
    for (name, pair), dataset in product(RIVALS.items(), runs.MAIN_DATASETS):
        records = [run for run in runs.runs_of("reference", dataset) if run.shots == shots]
        (gain,) = compare_among(records, *pair)
        found[f"{name}: {dataset_name(dataset, records[0].split)}"] = gain
    return found


def gain_text(gain: Comparison) -> str:
    return with_interval(gain.difference, gain.ci95, "+")


def draw_gains() -> None:
    with new_canvas() as figure, FIGURE.open("wb") as file:
        figure.set_size_inches(8, 2.8)
        figure.supxlabel("GAN minus its control, in points of accuracy (95% interval)", size=8)
        panels = figure.subplots(1, len(runs.SHOTS), sharex=True, sharey=True)
        for shots, axes in zip(runs.SHOTS, panels, strict=True):
            margin = axes.get_yaxis_transform()
            for place, (name, gain) in enumerate(gains(shots).items()):
                significant = gain.p_value is not None and gain.p_value < LEVEL
                colour = HIGHLIGHTED if significant else MUTED
                axes.errorbar([gain.difference], [name], xerr=gain.ci95, fmt="o", color=colour)
                axes.text(1.02, place, gain_text(gain), color=colour, va="center", transform=margin)
            axes.axvline(0, color="black", linewidth=0.6)
            axes.set_title(f"5-way {shots}-shot")
        panels[0].invert_yaxis()
        save(figure, file, "svg")
