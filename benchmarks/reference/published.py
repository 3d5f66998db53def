"""A table of our accuracies beside the published ones."""

from statistics import fmean

import pandas as pd
from tabulate import tabulate

from benchmarks.reference.records import (
    CIFAR,
    MAML,
    METAGAN_MAML,
    METAGAN_RN,
    MINI,
    OMNIGLOT,
    RN,
    SHOTS,
    runs_of,
)
from fslbench.reporting.names import TRANSDUCTIVE
from fslbench.reporting.published import FIGURES
from fslbench.results.pooling import Pool
from fslbench.results.selectors import select
from fslbench.results.titles import dataset_name

D2GAN, METAGAN, R2D2 = "D²GAN paper", "MetaGAN paper", "R2-D2 paper"
# Our suite, dataset and method, then the source and name of the nearest published row.
COUNTERPARTS = [
    ("reference", OMNIGLOT, "protonet", METAGAN, "ProtoNet"),
    ("reference", OMNIGLOT, MAML, METAGAN, "MAML"),
    ("reference", OMNIGLOT, METAGAN_MAML, METAGAN, "MetaGAN+MAML"),
    ("reference", OMNIGLOT, RN, METAGAN, "RN"),
    ("reference", OMNIGLOT, METAGAN_RN, METAGAN, "MetaGAN+RN"),
    ("reference", CIFAR, "protonet", R2D2, "ProtoNet"),
    ("reference", CIFAR, MAML, R2D2, "MAML"),
    ("reference", CIFAR, RN, R2D2, "Relation Net"),
    ("reference-wide", CIFAR, "svm", D2GAN, "ResNet18 + SVM"),
    ("reference-wide", CIFAR, "d2gan", D2GAN, "D²GAN"),
    ("reference", MINI, "svm", D2GAN, "ResNet18 + SVM"),
    ("reference", MINI, "d2gan", D2GAN, "D²GAN"),
    ("reference-deep", MINI, "svm", D2GAN, "ResNet18 + SVM"),
    ("reference-deep", MINI, "d2gan", D2GAN, "D²GAN"),
    ("reference", MINI, "protonet", METAGAN, "ProtoNet"),
    ("reference", MINI, MAML, METAGAN, "MAML, one first-order step"),
    ("reference", MINI, METAGAN_MAML, METAGAN, "MetaGAN+MAML, one first-order step"),
    ("reference", MINI, RN, METAGAN, "RN"),
    ("reference", MINI, METAGAN_RN, METAGAN, "MetaGAN+RN"),
]


def beside_published() -> str:
    figures = pd.read_csv(FIGURES, keep_default_na=False)
    papers = figures.groupby(["source", "method", "dataset", "ways"])
    lines = []
    for suite, dataset, method, source, name in COUNTERPARTS:
        runs = select(runs_of(suite, dataset), method)
        first, theirs = runs[0], papers.get_group((source, name, dataset, runs[0].ways))
        pools = [Pool([run for run in runs if run.shots == shots]) for shots in SHOTS]
        mark = f" {TRANSDUCTIVE}" if "transductive" in theirs.marks.iloc[0] else ""
        lines.append(
            [
                dataset_name(dataset, first.split),
                f"`{first.method}`" + (" control" if method in (MAML, RN) else ""),
                len(pools[0].trainings),
                f"{fmean(run.seconds['training'] for run in runs) / 60:.0f}",
                " / ".join(f"{pool.accuracy.shown.mean:.2f}" for pool in pools),
                " / ".join(map(str, theirs.accuracy)) + mark,
                f"{source}: {name}",
            ]
        )
    headings = ["Data", "Method", "Seeds", "Minutes", "Ours", "Published", "From"]
    return tabulate(lines, headings, "github", disable_numparse=True)
