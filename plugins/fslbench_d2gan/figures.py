"""Figures 2 and 3 of the paper."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
lazy from matplotlib.figure import Figure
lazy from sklearn.manifold import TSNE

import fslbench

FAKES_SHOWN = 100


def _variant(run: fslbench.Record, without: Sequence[str] = ()) -> str:
    """The ablation's name for a run, and any other options that it changed."""
    name = run.method
    if run.method == "d2gan":
        name = "cGAN" + " + CR" * run.options["cr"] + " + AR" * run.options["ar"]
    changed = run.overrides | run.protocol
    others = [
        f"{key}={value}" for key, value in changed.items() if key not in ("cr", "ar", *without)
    ]
    return ", ".join([run.label or name, *others])


class SyntheticFeatures(fslbench.Figure):
    """t-SNE of one episode's real and synthetic features, a panel for each run (Figure 2)."""

    name = "d2gan-tsne"
    methods = ("d2gan",)

    def draw(self, canvas: Figure, runs: Sequence[fslbench.Record]) -> None:
        shots = min(run.shots for run in runs)
        panels: dict[tuple[str, ...], fslbench.Record] = {}
        for run in sorted(runs, key=lambda run: (run.options["cr"], run.options["ar"])):
            if run.shots == shots:
                panels.setdefault((_variant(run, ["fakes"]), run.backbone, run.recipe), run)
        canvas.set_size_inches(max(7, 4 * len(panels)), 4.8)
        grid = canvas.subplots(1, len(panels), squeeze=False)[0]
        for ((title, *_), run), axes in zip(panels.items(), grid, strict=True):
            self._panel(axes, run)
            axes.set(title=f"{title} ({run.recipe})", xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
        canvas.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
        canvas.suptitle(f"{runs[0].dataset}: ★ support, + real queries, ● synthetic")

    def _panel(self, axes: Any, run: fslbench.Record) -> None:
        model = self.model(run)
        method: Any = model.method
        task, (names,) = model.task()
        with torch.no_grad():
            fakes = method.synthesise(task, FAKES_SHOWN)[0].flatten(0, 1)
            features = method.normalised(torch.cat([fakes, task.query[0], task.support[0]]))
        points = TSNE(random_state=0).fit_transform(features.numpy())
        fake, query, support = np.split(points, [len(fakes), len(fakes) + task.query.shape[1]])
        for label, name in enumerate(names):
            colour = f"C{label}"
            own = fake[label * FAKES_SHOWN :][:FAKES_SHOWN]
            axes.scatter(*own.T, s=10, color=colour, alpha=0.5, linewidths=0, label=f" {name}")
            axes.scatter(
                *query[task.query_labels[0].numpy() == label].T, s=30, color=colour, marker="+"
            )
            star = {"s": 190, "marker": "*", "edgecolors": "black", "zorder": 3}
            axes.scatter(*support[task.labels[0].numpy() == label].T, color=colour, **star)


class AccuracyByFakes(fslbench.Figure):
    """Accuracy against the number of synthetic features, from runs that set `fakes` (Figure 3)."""

    name = "d2gan-fakes"
    methods = ("d2gan", "dc", "jitter")

    def draw(self, canvas: Figure, runs: Sequence[fslbench.Record]) -> None:
        lines: dict[tuple[Any, str], list[fslbench.Record]] = defaultdict(list)
        for run in runs:
            name = f"{_variant(run, ['fakes'])} ({run.backbone}, {run.recipe}, seed {run.seed})"
            lines[run.shots, name + f", {run.episodes} episodes" * (run.episodes != 600)].append(
                run
            )
        lines = {key: line for key, line in lines.items() if len(line) > 1}
        if not lines:
            raise fslbench.UserError("This figure needs runs that differ only in --set fakes=N.")
        counts = sorted({run.options["fakes"] for line in lines.values() for run in line})
        shot_counts = sorted({shots for shots, _ in lines})
        canvas.set_size_inches(5.5 * len(shot_counts), 4)
        grid = canvas.subplots(1, len(shot_counts), squeeze=False)[0]
        for (shots, name), line in lines.items():
            line.sort(key=lambda run: run.options["fakes"])
            grid[shot_counts.index(shots)].errorbar(
                [counts.index(run.options["fakes"]) for run in line],
                [run.accuracy for run in line],
                [(run.ci95_data if run.own_data else run.ci95) or 0 for run in line],
                marker="o",
                capsize=3,
                label=name,
            )
        for shots, axes in zip(shot_counts, grid, strict=True):
            axes.set_xticks(range(len(counts)), counts)
            axes.set(xlabel="Synthetic features per class", ylabel="Accuracy (%), 95% interval")
            axes.set_title(f"{runs[0].dataset}, {runs[0].ways}-way {shots}-shot")
            axes.legend(loc="lower right")
