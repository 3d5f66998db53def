"""Scores a stage's weights on validation classes, while it trains."""

from collections.abc import Callable, Sequence

import numpy as np

from fslbench.data.benchmark import Benchmark
from fslbench.data.episodes import Shape, sample, stream
from fslbench.data.parts import Part
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import evaluate
from fslbench.methods.feeds import Episodic
from fslbench.methods.stage import Stage
from fslbench.results.statistics import LEVEL, difference

# Model selection has a protocol of its own, so that one model serves every test protocol.
WAYS, QUERIES = 5, 15
EPISODES, IMAGES_PER_CLASS = 300, 150


def validation_shape(stage: Stage, val: Part) -> Shape | None:
    """None where there are too few classes to validate on. Too few images are refused."""
    if len(val.classes) < 2:
        return None
    feed = stage.feed if isinstance(stage.feed, Episodic) else Shape(WAYS, 1, 1)
    Shape(2, feed.shots, 1).check(val, "--set train_")
    ways = min(WAYS, feed.ways, len(val.classes))
    return Shape(ways, feed.shots, min(QUERIES, int(val.counts.min()) - feed.shots))


def validator(
    stage: Stage, embedder: Embedder, benchmark: Benchmark
) -> Callable[[], np.ndarray] | None:
    """A function that gives the method's present accuracy in each of some fixed episodes."""
    shape = validation_shape(stage, benchmark.val)
    if shape is None:
        return None
    part = benchmark.val.first(max(IMAGES_PER_CLASS, 2 * shape.shots))
    episodes = sample(part, shape, min(EPISODES, stage.steps), stream("selection"))
    fixed = embedder.whole(part) if stage.on_features else None

    def validate() -> np.ndarray:
        if not (stage.on_features or stage.classify):
            embedder.show_base(benchmark.train)
        inputs = embedder.with_extras(fixed, part) if fixed else embedder.fresh(part, episodes)
        return evaluate(embedder.method, inputs, episodes, stage.classify)

    return validate


def clearly_better(earlier: Sequence[float], last: Sequence[float], candidates: int) -> bool:
    """Whether the best of some earlier validations beats the last by more than chance.

    The last weights have had the most training, at the lowest rate. A small lead over them is
    usually noise, and to follow it costs accuracy and makes equal runs end differently.
    """
    if not len(earlier):
        return False
    gap = difference({0: earlier}, {0: last})
    return gap.mean > 0 and gap.p_value is not None and gap.p_value * candidates < LEVEL
