"""A table of our accuracies beside the published ones."""

import pandas as pd
from tabulate import tabulate

from benchmarks.reference import records as runs
from fslbench.reporting.names import TRANSDUCTIVE
from fslbench.reporting.published import FIGURES
from fslbench.results.selectors import select
from fslbench.results.store import ResultStore

D2GAN, METAGAN, R2D2 = "D²GAN paper", "MetaGAN paper", "R2-D2 paper"
# Our data and method, then the source and name of the nearest published row.
COUNTERPARTS = [
    (runs.OMNIGLOT, "protonet", METAGAN, "ProtoNet"),
    (runs.OMNIGLOT, runs.MAML, METAGAN, "MAML"),
    (runs.OMNIGLOT, runs.METAGAN_MAML, METAGAN, "MetaGAN+MAML"),
    (runs.OMNIGLOT, runs.RN, METAGAN, "RN"),
    (runs.OMNIGLOT, runs.METAGAN_RN, METAGAN, "MetaGAN+RN"),
    (runs.FEW_SAMPLES, runs.RN, METAGAN, "RN, labelled samples only"),
    (runs.FEW_SAMPLES, runs.METAGAN_RN, METAGAN, "MetaGAN+RN, sample-level semi-supervised"),
    (runs.FEW_TASKS, runs.RN, METAGAN, "RN, labelled tasks only"),
    (runs.FEW_TASKS, runs.METAGAN_RN, METAGAN, "MetaGAN+RN, task-level semi-supervised"),
    (runs.CIFAR_FS, "protonet", R2D2, "ProtoNet"),
    (runs.CIFAR_FS, runs.MAML, R2D2, "MAML"),
    (runs.CIFAR_FS, runs.RN, R2D2, "Relation Net"),
    (runs.TRINET, "svm", D2GAN, "ResNet18 + SVM"),
    (runs.TRINET, runs.D2GAN, D2GAN, "D²GAN"),
    (runs.MINI_SMALL, "svm", D2GAN, "ResNet18 + SVM"),
    (runs.MINI_SMALL, runs.D2GAN, D2GAN, "D²GAN"),
    (runs.MINI_DEEP, "svm", D2GAN, "ResNet18 + SVM"),
    (runs.MINI_DEEP, runs.D2GAN, D2GAN, "D²GAN"),
    (runs.MINI_IMAGENET, "protonet", METAGAN, "ProtoNet"),
    (runs.MINI_IMAGENET, runs.MAML, METAGAN, "MAML, one first-order step"),
    (runs.MINI_IMAGENET, runs.METAGAN_MAML, METAGAN, "MetaGAN+MAML, one first-order step"),
    (runs.MINI_IMAGENET, runs.RN, METAGAN, "RN"),
    (runs.MINI_IMAGENET, runs.METAGAN_RN, METAGAN, "MetaGAN+RN"),
]


def beside_published() -> str:
    records = ResultStore(runs.RECORDS).records()
    figures = pd.read_csv(FIGURES, keep_default_na=False)
    papers = figures.groupby(["source", "method", "dataset", "ways"])
    lines = []
    for data, method, source, name in COUNTERPARTS:
        ours = [
            run
            for shots in runs.SHOTS
            for run in select(records, runs.selector(method, data, shots))
        ]
        theirs = papers.get_group((source, name, ours[0].dataset, ours[0].ways))
        mark = f" {TRANSDUCTIVE}" if "transductive" in theirs.marks.iloc[0] else ""
        on_cpu = ours[0].hardware["device"] == "cpu"
        lines.append(
            [
                runs.TITLES[data],
                f"`{ours[0].method}`" + (" control" if method in (runs.MAML, runs.RN) else ""),
                " / ".join(f"{run.accuracy:.2f}" for run in ours),
                f"{ours[0].seconds['training'] / 60:.0f}" if on_cpu else "on a GPU",
                " / ".join(map(str, theirs.accuracy)) + mark,
                f"{source}: {name}",
            ]
        )
    headings = ["Data", "Method", "Ours", "Minutes of training", "Published", "From"]
    return tabulate(lines, headings, "github", disable_numparse=True)
