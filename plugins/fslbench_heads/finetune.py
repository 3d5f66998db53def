"""Fine-tuning of a classifier's weights on each episode."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.normalised import NormalisedMethod, NormalisedOptions
from fslbench_heads.quick_grads import cosine_cross_entropy_grad, grad_function


class FineTuneOptions(NormalisedOptions):
    tune_steps: int = Field(200, ge=0, description="Adam's steps on each episode")
    tune_lr: float = Field(1e-4, gt=0, description="Their learning rate")
    temperature: float = Field(10.0, gt=0, description="The factor on the logits")


class FineTune(NormalisedMethod):
    """A cosine classifier that starts at the class means and is tuned with Adam.

    The paper tunes the backbone too.
    """

    name = "finetune"
    display_name = "Fine-tuning"
    citation = fslbench.Citation(
        "Dhillon et al.",
        2020,
        "A Baseline for Few-Shot Image Classification",
        "https://arxiv.org/abs/1909.02729",
        "Labels equal those of EasyFSL's `Finetune`.",
    )
    options: FineTuneOptions
    search_space = {
        "tune_lr": fslbench.Between(1e-5, 1e-1, log=True),
        "temperature": fslbench.Between(2, 50, log=True),
    }
    derived_from: tuple[str, ...] = ("loss", "logits")  # what `quick_grad` is the gradient of

    def logits(self, weights: Tensor, features: Tensor) -> Tensor:
        """[episodes, count, ways], of weights [episodes, ways, width]. A variant may change it."""
        return self.options.temperature * fslbench.cosines(features, weights)

    def loss(self, weights: Tensor, task: fslbench.Task) -> Tensor:
        """Each episode's loss, [episodes]. A variant may change it: autograd does the rest."""
        return task.support_cross_entropy(self.logits(weights, task.support))

    def classify(self, task: fslbench.Task) -> Tensor:
        task = task.map(self.normalised)
        weights, grad = task.class_means(), grad_function(self, task)
        optimizer = torch.optim.Adam([weights], self.options.tune_lr, fused=True)
        for _ in range(self.options.tune_steps):
            weights.grad = grad(weights)
            optimizer.step()
        return self.logits(weights, task.query)

    def quick_grad(self, task: fslbench.Task) -> Callable[[Tensor], Tensor]:
        """Only for speed, and unused once a subclass overrides a part of `derived_from`."""
        return cosine_cross_entropy_grad(task, self.options.temperature)
