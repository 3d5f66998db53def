"""Refuses a request that can't fit in memory, from measurements on small versions of it."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch

from fslbench.data.episodes import Shape, sample, stream
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import MANY_WAYS, pieces, shaped_logits
from fslbench.engine.fitting import Fitter
from fslbench.methods.feeds import Episodic
from fslbench.runs.rehearsal import throwaway
from fslbench.support.errors import UserError
from fslbench.support.memory import available_memory, gigabytes
from fslbench.tensors.inputs import make_task
from fslbench.tensors.meter import Meter

MANY_PIXELS = 2**20  # Smaller steps are not worth measuring.
# Of the free memory, for advice: the meter misses workspaces and gaps in the heap.
SAFE_SHARE = 0.35
TRIED_WAYS = (6, 12, 18)


def check_memory(fitter: Fitter) -> None:
    on_gpu = fitter.device.type == "cuda"
    room = torch.cuda.mem_get_info(fitter.device)[0] if on_gpu else available_memory()
    for trainer in filter(None, (fitter.pretrainer, fitter)):
        _check_training(trainer, room)
    if fitter.benchmark.shape.ways >= MANY_WAYS:
        _check_episode(fitter, room)


def _check_training(fitter: Fitter, room: int) -> None:
    """What the backbone keeps for its gradient grows with the images of a step, and their area."""
    feeds = [stage.feed for stage in fitter.stages if not stage.on_features]
    shape = fitter.blueprint.context.shape
    images = max(map(_images_in_a_step, feeds), default=0)
    large = images * math.prod(shape[1:]) >= MANY_PIXELS
    if not large or (backbone := fitter.blueprint.new_backbone()) is None:
        return
    with Meter() as meter:
        backbone.to(fitter.device).train()(torch.zeros(2, *shape, device=fitter.device))
    if (needed := max(meter.peaks.values()) * images / 2) > room:
        fits = int(shape[-1] * math.sqrt(SAFE_SHARE * room / needed))
        raise UserError(
            f"A training step of {images} images at {shape[-1]} px would take at least "
            f"{gigabytes(needed)}, and {gigabytes(room)} are free. Use --protocol "
            f"image_size={fits}, or fewer images in a step."
        )


def _images_in_a_step(feed: Any) -> int:
    if isinstance(feed, Episodic):
        return feed.tasks * feed.ways * (feed.shots + feed.queries)
    return feed.size


def _check_episode(fitter: Fitter, room: int) -> None:
    """An operation's memory is at most quadratic in the ways, so three small episodes give it."""
    embedder = throwaway(fitter)
    if fitter.shared.frozen_weights:  # The run will need those features anyway.
        embedder = Embedder(embedder.method, embedder.preprocessing, fitter.device, fitter.shared)
    _peaks(embedder, fitter, 2)  # What a method makes only once would bend the curve.
    peaks = [_peaks(embedder, fitter, ways) for ways in TRIED_WAYS]
    common = [operation for operation in peaks[0] if all(operation in each for each in peaks)]
    curves = np.polyfit(
        TRIED_WAYS, [[each[operation] for operation in common] for each in peaks], 2
    )
    ways, name = fitter.benchmark.shape.ways, embedder.method.name
    needed = (np.vander(np.arange(ways + 1), 3) @ curves).max(1)
    if needed[ways] > room:
        fits = max(2, int((needed < SAFE_SHARE * room).sum()) - 1)
        raise UserError(
            f"One {ways}-way episode of {name} would take about {gigabytes(needed[ways])}, "
            f"and {gigabytes(room)} are free. Use --ways {fits}, or fewer shots or queries."
        )


def _peaks(embedder: Embedder, fitter: Fitter, ways: int) -> Counter[Any]:
    part, shape = fitter.benchmark.scored, fitter.benchmark.shape
    shots = 0 if fitter.benchmark.request.shots == 0 else shape.shots
    episodes = sample(part, Shape(ways, shots, shape.queries), 1, stream("limits"))
    inputs = embedder.for_episodes(part, episodes)
    with Meter() as meter:
        shaped_logits(
            embedder.method, make_task(inputs, pieces(embedder.method, inputs, episodes)[0])
        )
    return meter.peaks
