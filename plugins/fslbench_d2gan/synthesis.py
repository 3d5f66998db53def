"""What all feature synthesis shares: `logreg`, fitted to real and synthetic features."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.logreg import LogisticRegression, SoftmaxOptions

ROWS_AT_ONCE = 4096


class SynthesisOptions(SoftmaxOptions):
    fakes: int = Field(300, ge=0, le=100_000, description="Synthetic features for each class")


class Synthesis(LogisticRegression):
    """With `fakes=0`, any of these methods is exactly `logreg`."""

    options: SynthesisOptions
    episodes_at_once = 4

    def synthesise(self, task: fslbench.Task, count: int) -> Tensor:
        """Synthetic features [episodes, ways, count, width]."""
        raise NotImplementedError

    def classify(self, task: fslbench.Task) -> Tensor:
        return self.classify_with(task, self.options.fakes)

    def classify_with(self, task: fslbench.Task, fakes: int) -> Tensor:
        if not fakes:
            return super().classify(task)
        classes = torch.arange(task.ways, device=task.labels.device).repeat_interleave(fakes)
        support = torch.cat([task.support, self.synthesise(task, fakes).flatten(1, 2)], dim=1)
        for piece in support.split(ROWS_AT_ONCE, dim=1):  # In place: 1,000 ways make 0.6 GB.
            piece.copy_(self.normalised(piece))
        labels = torch.cat([task.labels, classes.expand(len(support), -1)], dim=1)
        query = self.normalised(task.query)
        return self.fit_and_answer(fslbench.Task(support, labels, query, task.ways))

    @property
    def needs_base(self) -> bool:
        return True


def examples_in_turn(task: fslbench.Task, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Deal each class's `count` fakes out to its support examples, which may be unequal in number.

    Returns indices that broadcast to [episodes, ways, count]: the episode, the example, and how
    many fakes that example was dealt before.
    """
    members = task.one_hot().mT.long()
    turn, sizes = torch.arange(count, device=members.device), members.sum(2, keepdim=True)
    examples = members.argsort(dim=2, descending=True, stable=True).gather(2, turn % sizes)
    return torch.arange(len(members), device=members.device)[:, None, None], examples, turn // sizes
