"""A figure of each GAN's gain over its control."""

from benchmarks.reference import records as runs
from fslbench.figures.style import HIGHLIGHTED, MUTED, new_canvas, save
from fslbench.reporting.scores import with_interval
from fslbench.results.comparison import Comparison, compare_among
from fslbench.results.statistics import LEVEL

FIGURE = runs.ROOT / "docs/gains.svg"
DATASETS = {runs.OMNIGLOT: "Omniglot", runs.CIFAR: "CIFAR-FS"}
RIVALS = {
    "D²GAN": ("d2gan", "logreg"),
    "MetaGAN+MAML": (runs.METAGAN_MAML, runs.MAML),
    "MetaGAN+RN": (runs.METAGAN_RN, runs.RN),
}


def gains(shots: int) -> dict[str, Comparison]:
    return {
        f"{name}: {title}": comparison
        for name, pair in RIVALS.items()
        for dataset, title in DATASETS.items()
        for comparison in compare_among(runs.runs_of("reference", dataset), *pair)
        if comparison.shots == shots
    }


def gain_text(gain: Comparison) -> str:
    return with_interval(gain.difference, gain.ci95, "+")


def draw_gains() -> None:
    with new_canvas() as figure, FIGURE.open("wb") as file:
        figure.set_size_inches(8, 2.2)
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
