"""A figure of each GAN's gain over its control."""

import matplotlib

from benchmarks.reference import records as runs
from fslbench.figures.style import HIGHLIGHTED, MUTED, new_canvas
from fslbench.reporting.scores import with_interval
from fslbench.results.comparison import Comparison, compare_among
from fslbench.results.statistics import LEVEL
from fslbench.results.store import ResultStore

FIGURE = runs.ROOT / "docs/gains.svg"
BENCHMARKS = (runs.OMNIGLOT, runs.CIFAR_FS, runs.MINI_IMAGENET)
BACKBONES = (runs.OMNIGLOT, runs.CIFAR_FS, runs.TRINET, runs.MINI_SMALL, runs.MINI_DEEP)
RIVALS = {
    "D²GAN": (runs.D2GAN, runs.LOGREG, BACKBONES),
    "MetaGAN+MAML": (runs.METAGAN_MAML, runs.MAML, BENCHMARKS),
    "MetaGAN+RN": (runs.METAGAN_RN, runs.RN, (*BENCHMARKS, runs.FEW_SAMPLES, runs.FEW_TASKS)),
}


def gains(shots: int) -> dict[str, Comparison]:
    records = ResultStore(runs.RECORDS).records()
    return {
        f"{name}: {runs.TITLES[data]}": compare_among(
            records, runs.selector(gan, data, shots), runs.selector(control, data, shots)
        )[0]
        for name, (gan, control, datasets) in RIVALS.items()
        for data in datasets
    }


def gain_text(gain: Comparison) -> str:
    return with_interval(gain.difference, gain.ci95, "+")


def draw_gains() -> None:
    # A fixed salt gives the same file for the same records.
    with new_canvas() as figure, matplotlib.rc_context({"svg.hashsalt": "gains", "font.size": 9}):
        figure.set_size_inches(9.5, 4)
        figure.supxlabel("GAN minus its control, in points of accuracy (95% interval)", size=9)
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
        figure.savefig(FIGURE, metadata={"Date": None})
