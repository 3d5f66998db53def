"""Classifies episodes in batches and scores them."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fslbench.data.episodes import Episodes
from fslbench.methods.method import Method
from fslbench.support.console import progress
from fslbench.support.errors import UserError
from fslbench.tensors.inputs import Inputs, make_task
from fslbench.tensors.task import Task

VALUES_PER_BATCH = {"cpu": 2**21, "cuda": 2**24, "mps": 2**22}
MANY_WAYS = 100  # From here on, what grows with their square outweighs the inputs.
Classifier = Callable[[Task], Tensor]


def evaluate(
    method: Method, inputs: Inputs, episodes: Episodes, classify: Classifier | None = None
) -> np.ndarray:
    """Each episode's accuracy in percent."""
    return 100 * answered_rightly(method, inputs, episodes, classify).mean(1)


def answered_rightly(
    method: Method, inputs: Inputs, episodes: Episodes, classify: Classifier | None = None
) -> np.ndarray:
    """bool [episodes, m]."""
    method.eval()
    size = batch_size(method, inputs, episodes)
    answers = np.empty_like(episodes.query_labels)
    with progress("Classifying episodes", len(episodes)) as advance:
        for start in range(0, len(episodes), size):
            task = make_task(inputs, episodes[start : start + size])
            answers[start : start + size] = logits_of(method, task, classify).argmax(2).cpu()
            advance(len(task.query))
    return np.asarray(answers == episodes.query_labels)


def batch_size(method: Method, inputs: Inputs, episodes: Episodes) -> int:
    if episodes.ways >= MANY_WAYS:
        return 1
    values = (episodes.support.shape[1] + episodes.query.shape[1]) * math.prod(inputs.shape)
    size = max(1, VALUES_PER_BATCH[inputs.device.type] // values)
    return min(size, method.episodes_at_once or size)


def logits_of(method: Method, task: Task, classify: Classifier | None = None) -> Tensor:
    """A task's logits, refused unless they can be scored."""
    logits = shaped_logits(method, task, classify)
    # Minus infinity rules a class out, which is fine as long as one class remains.
    if not logits.amax(2).isfinite().all():
        raise UserError(f"{method.name}'s classify returned NaN or infinite logits.")
    return logits


@torch.no_grad()
def shaped_logits(method: Method, task: Task, classify: Classifier | None = None) -> Tensor:
    expected = [*task.query.shape[:2], task.ways]
    logits = (classify or method.classify)(task)
    if not isinstance(logits, Tensor) or list(logits.shape) != expected:
        found = (
            f"shape {list(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        )
        raise UserError(
            f"{method.name}'s classify must return logits of shape [episodes, queries, ways] = "
            f"{expected}, and returned {found}."
        )
    return logits.detach().float()
