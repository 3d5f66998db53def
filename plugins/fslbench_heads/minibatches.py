"""Minibatches for training on the supports of several episodes at once."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import fslbench


class Minibatch(NamedTuple):
    inputs: Tensor  # [episodes, size, ...]
    labels: Tensor  # [episodes, size]
    weights: Tensor  # [episodes, size], which are 1 unless classes are unequal

    def cross_entropy(self, logits: Tensor) -> Tensor:
        """Summed over the episodes, so that each one's gradient is that of its own mean."""
        losses = functional.cross_entropy(logits.mT, self.labels, reduction="none")
        return (self.weights * losses).mean(1).sum()


def whole_support(task: fslbench.Task) -> Minibatch:
    return Minibatch(task.support, task.labels, task.support_weights())


def epoch(task: fslbench.Task, size: int, drop_last: bool = False) -> Iterator[Minibatch]:
    """The support in a new random order."""
    whole, count = whole_support(task), task.labels.shape[1]
    if count <= size:
        yield whole
        return
    episodes = torch.arange(len(task.labels), device=task.labels.device)[:, None]
    for rows in task.randn(count).argsort(1).split(size, 1):
        if rows.shape[1] == size or not drop_last:
            yield Minibatch(*(values[episodes, rows] for values in whole))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
