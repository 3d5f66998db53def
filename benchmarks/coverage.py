"""Simulated coverage and false alarms: `python -m benchmarks.coverage`. Tests run it smaller."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from tabulate import tabulate

from fslbench.data.episodes import EpisodeSet, Shape, influence_of, sample
from fslbench.data.parts import Part
from fslbench.data.samplers.all_way import AllWay
from fslbench.reporting.layout import Table
from fslbench.results.grouping import arrange
from fslbench.results.pooling import Measure, Pool
from fslbench.results.record import Record
from fslbench.specs.request import make_request
from fslbench.specs.sizes import ALL

WIDTH, SPREAD = 12, 0.6
# classes, images in a class, shots, queries, and perhaps a wider spread of the classes
DATASETS: list[tuple[Any, ...]] = [
    (6, 8, 1, 7),
    (6, 8, 5, 3),
    (6, 10, 1, 3),
    (6, 10, 5, 5),
    (6, 10, 5, 5, 1.6),
    (10, 30, 1, 15),
    (10, 30, 5, 15),
    (6, 100, 5, 15),
    (6, 600, 1, 15),
    (20, 600, 1, 15),
    (20, 600, 5, 15),
]
ALL_WAY: list[tuple[Any, ...]] = [
    (6, 8, 1),
    (6, 8, ALL),
    (10, 25, 5),
    (6, 40, 4),
    (6, 40, ALL),
    (10, 300, 16),
]


def record(scores: np.ndarray, **fields: Any) -> Record:
    names = dict.fromkeys(["method", "dataset", "split", "backbone", "recipe", "episodes_id"], "")
    usual = {"ways": 5, "shots": 1, "queries": 15, "seed": 0, "on": "test", "transductive": False}
    results = {"accuracy": scores.mean(), "ci95": None, "episode_accuracies": scores.tolist()}
    return Record.model_validate(names | usual | results | fields)


def new_part(classes: int, images: int, random: np.random.Generator) -> Part:
    rows = np.arange(classes * images).reshape(classes, images)
    identities, none = (
        random.integers(2**63, size=rows.size, dtype="<u8"),
        np.zeros(rows.size, "u1"),
    )
    store: Any = SimpleNamespace(identities=identities, groups=none, listed=none)
    return Part("test", store, {f"{number:02}": each for number, each in enumerate(rows)})


def heads(
    drawn: EpisodeSet, part: Part, centres: np.ndarray, random: Any, inflation: float | None = None
) -> list[Pool]:
    """The nearest mean by cosine and by distance, on new features."""
    episodes, pools = drawn.first, []
    features = (centres[part.labels] + random.normal(size=(len(part), WIDTH))).astype("f4")
    support = features[episodes.support].reshape(len(episodes), episodes.ways, -1, WIDTH)
    means = support.mean(2).swapaxes(1, 2)
    products, lengths = features[episodes.query] @ means, np.linalg.norm(means, axis=1)[:, None]
    for logits in (products / lengths, products - lengths**2 / 2):
        right = logits.argmax(2) == episodes.query_labels
        influence = influence_of(drawn, part, right.ravel(), inflation)
        pools.append(Pool([record(100 * right.mean(1), influence=influence, own_data=True)]))
    return pools


def datasets(
    classes: int, images: int, shots: int, queries: int, spread: float, trials: int
) -> Iterator[tuple[Measure, Measure]]:
    """For new images of the same Gaussian classes: a score, and a difference of two heads."""
    random = np.random.default_rng([classes, images, shots])
    centres = spread * random.normal(size=(classes, WIDTH))
    for _ in range(trials):
        part = new_part(classes, images, random)
        drawn = EpisodeSet.whole(sample(part, Shape(5, shots, queries), 600, random))
        pools = heads(drawn, part, centres, random)
        yield pools[0].accuracy, pools[0].minus(pools[1])


def coverage(
    classes: int, images: int, shots: int, queries: int, spread: float = SPREAD, *, trials: int
) -> list[float]:
    """How often `ci95` and `ci95_data` hold the mean of all trials: for scores, for differences."""
    shares = []
    for measures in zip(*datasets(classes, images, shots, queries, spread, trials), strict=True):
        means = np.array([each.shown.mean for each in measures])
        widths = np.array([list(each.intervals().values()) for each in measures])
        shares += (np.abs(means - means.mean())[:, None] <= widths).mean(0).tolist()
    return shares


def all_way_coverage(classes: int, images: int, shots: int | str, *, trials: int) -> list[float]:
    """How often `ci95_data` holds the mean of all trials: for scores, and for differences."""
    random, request = np.random.default_rng([classes, images]), make_request(ways=ALL, shots=shots)
    centres, found = SPREAD * random.normal(size=(classes, WIDTH)), []
    for trial in range(trials):
        if trial % 20 == 0:  # Drawing takes the longest, and new features make new data.
            part = new_part(classes, images, random)
            sampler = AllWay(request, part)
            drawn = sampler.draw(sampler.usual_count, random)
        pools = heads(drawn, part, centres, random, sampler.inflation)
        found.append([pools[0].accuracy.shown, pools[0].minus(pools[1]).shown])
    means, widths = np.transpose([[(each.mean, each.ci95) for each in pair] for pair in found])
    return (np.abs(means - means.mean(1, keepdims=True)) <= widths).mean(1).tolist()


def lost_bold(rows: int, seeds: int, trials: int) -> float:
    """How often some row of a column is not bold, when all are equally good."""
    random, lost = np.random.default_rng([rows, seeds]), 0
    for _ in range(trials):
        luck = random.normal(0, 1 if seeds > 1 else 0, (rows, seeds, 1))
        scores = random.normal(50, 6, 100) + luck + random.normal(0, 3, (rows, seeds, 100))
        records = [
            record(scores[row, seed], method=str(row), seed=seed)
            for row in range(rows)
            for seed in range(seeds)
        ]
        (column,) = Table(arrange(records)).scores.values()
        lost += not all(score.best for score in column)
    return lost / trials


def main() -> None:
    headings = ["Classes × images", "Shots", "Score: `ci95`", "`ci95_data`"]
    headings += ["Difference: `ci95`", "`ci95_data`"]
    lines = [
        [
            f"{each[0]} × {each[1]}" + ", nearly all right" * len(each[4:]),
            each[2],
            *(f"{share:.0%}" for share in coverage(*each, trials=1000)),
        ]
        for each in DATASETS
    ]
    print(tabulate(lines, headings, "github"), end="\n\n")
    lines = [
        [
            f"{each[0]} × {each[1]}",
            each[2],
            *map("{:.0%}".format, all_way_coverage(*each, trials=500)),
        ]
        for each in ALL_WAY
    ]
    print(tabulate(lines, ["All-way", "Shots", "Score", "Difference"], "github"), end="\n\n")
    lines = [[rows, *(f"{lost_bold(rows, n, 2000):.1%}" for n in (1, 3))] for rows in (2, 8, 14)]
    print(tabulate(lines, ["Rows", "One training", "Three"], "github"))


if __name__ == "__main__":
    main()
