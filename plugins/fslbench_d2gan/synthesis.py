"""What all feature synthesis shares: `logreg`, fitted to real and synthetic features."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_baselines import LogisticRegression, SoftmaxOptions


class SynthesisOptions(SoftmaxOptions):
    fakes: int = Field(default=300, ge=0, le=100_000)  # synthetic features for each class


class Synthesis(LogisticRegression):
    """With `fakes=0`, any of these methods is exactly `logreg`."""

    options: SynthesisOptions
    episodes_at_once = 2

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
        labels = torch.cat([task.labels, classes.expand(len(support), -1)], dim=1)
        return super().classify(fslbench.Task(support, labels, task.query, task.ways))

    @property
    def needs_base(self) -> bool:
        return True
