"""Quick experiments that show whether a method's answers depend on what they should not."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fslbench.backbones.base import Backbone
from fslbench.data.episodes import Episodes
from fslbench.engine.evaluation import Classifier, classifier_for, logits_of
from fslbench.methods.adapter import Tuner
from fslbench.methods.method import Method
from fslbench.support.errors import UserError
from fslbench.tensors.devices import seeded
from fslbench.tensors.inputs import Inputs
from fslbench.tensors.task import Task

PROBED_EPISODES, MOST_PROBED_WAYS, MOST_PROBED_QUERIES = 2, 20, 2000
TOLERANCE, ROUNDING = 1e-3, 1e-6


def probe_sample(method: Method, episodes: Episodes) -> Episodes:
    """The first of some episodes. A large one is cut down, as each probe costs as much as it."""
    if isinstance(method, Tuner):
        return episodes.cut(ways=2, queries=4, one_shot=True)
    if episodes.query.shape[1] <= MOST_PROBED_QUERIES:
        return episodes[:PROBED_EPISODES]
    return episodes.cut(MOST_PROBED_WAYS, MOST_PROBED_QUERIES // 10)


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two sets of logits [..., ways] differ by more than rounding.

    Each is judged by its own distance from its query's best, and by the usual lead of the best.
    So no huge logit, such as a mask, can hide a change in the others.
    """
    best, runner_up = first.topk(2).values.split(1, dim=-1)
    lead = (best - runner_up).nan_to_num(posinf=0).median()
    allowed = TOLERANCE * (best - first + lead).nan_to_num(posinf=0) + ROUNDING * best.abs()
    return bool(((first - second).abs() > allowed).any())


def probed(method: Method, task: Task, classify: Classifier | None = None) -> Tensor:
    """Logits under a fixed global seed, for a copy of the task, which the method may change."""
    with seeded("probe"):
        return logits_of(method.eval(), task.map(torch.clone), classify)


@torch.no_grad()
def same_function(first: Backbone, second: Backbone, images: Tensor, training: bool) -> bool:
    """Whether two backbones give equal features in a mode. Training moves their statistics."""
    results = []
    for backbone in (first, second):
        backbone.mixed_precision = False
        with seeded("probe"):
            results.append(backbone.to(images.device).train(training)(images))
    return torch.equal(*results)


def probe_embedding(method: Method, images: Inputs, count: int) -> None:
    """An image's features must not depend on the images embedded with it."""
    batch = images[np.linspace(0, count - 1, 6).astype(np.int64)]
    changed = torch.cat([batch[:3], 2 * batch[:3].flip(-1) + 1])
    results = []
    for inputs in (batch, changed):
        with seeded("probe"), torch.no_grad():
            results.append(method.eval().embed(inputs)[:3].flatten(1).float())
    first, second = results
    usual = float(first.abs()[first != 0].median().nan_to_num())
    if not torch.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE * usual, equal_nan=True):
        raise UserError(
            f"{method.name}'s embed gives an image other features in another batch, so test images "
            "inform each other. Use running statistics there, or work on whole tasks in classify."
        )


def probe_queries(method: Method, task: Task) -> None:
    """Unless a method is declared transductive, a query must not depend on the other queries."""
    if method.transductive:
        return
    kept = task.query.shape[1] // 2
    classify = classifier_for(method.eval(), task.map(torch.clone))
    logits = probed(method, task, classify)[:, :kept]
    # Lopsided copies of real inputs move class priors; shifted ones move batch statistics.
    copies = torch.cat([task.support[:, :1], task.query[:, :1]], 1)[:, :1].expand_as(
        task.query[:, kept:]
    )
    for others in (copies, 3 * copies + task.query[:, kept:].abs()):
        query = torch.cat([task.query[:, :kept], others], dim=1)
        if differ(logits, probed(method, replace(task, query=query), classify)[:, :kept]):
            raise UserError(
                f"{method.name} is transductive: a query's logits change with the other queries. "
                "Declare `transductive = True`, or remove the leak (often batch normalisation)."
            )


def probe_episodes(method: Method, task: Task) -> None:
    """An episode must not depend on the other episodes of its batch."""
    if len(task.query) < 2:
        return
    changed = task.map(lambda inputs: torch.cat([inputs[:1], 3 * inputs[1:].flip(-1)]))
    if differ(probed(method, task)[:1], probed(method, changed)[:1]):
        raise UserError(
            f"{method.name}'s logits for an episode change with the other episodes of the batch. "
            "Keep the first dimension of a task out of every mean, sum and normalisation."
        )


@contextmanager
def probing_memory(method: Method, first: Task, last: Task) -> Iterator[None]:
    """Nothing that an unused method meets within this block may change its later answers."""
    twin = method
    with suppress(Exception):  # One that can't be copied is compared only with its earlier self.
        # The twin meets other episodes first, which exposes a method that keeps only its first.
        shared = [getattr(method, "backbone", None)]
        twin = copy.deepcopy(method, {id(each): each for each in shared})
    before = [probed(method, first), probed(twin, last)]
    yield
    if any(map(differ, before, (probed(method, task) for task in (first, last)), strict=True)):
        raise UserError(
            f"{method.name}'s answers depend on the episodes that it classified earlier, so test "
            "episodes leak into each other. Keep no state from one call of classify to the next."
        )
