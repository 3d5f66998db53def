"""Transductive Information Maximisation."""

from collections.abc import Callable

from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.finetune import FineTune, FineTuneOptions
from fslbench_transductive.quick_grads import tim_grad


class TimOptions(FineTuneOptions):
    centre: bool = False
    tune_steps: int = Field(1000, ge=0)
    temperature: float = Field(15.0, gt=0)
    support_weight: float = Field(0.1, ge=0, description="λ, on the support's cross-entropy")
    confidence_weight: float = Field(0.1, ge=0, description="α, on each query's entropy")
    balance_weight: float = Field(1.0, ge=0, description="On the entropy of the mean prediction")


class Tim(FineTune):
    """Fine-tuning towards confident and balanced predictions.

    None. This is TIM-GD.
    """

    name = "tim"
    display_name = "TIM"
    citation = fslbench.Citation(
        "Boudiaf et al.",
        2020,
        "Transductive Information Maximization For Few-Shot Learning",
        "https://arxiv.org/abs/2008.11297",
        "Labels equal those of mboudiaf/TIM.",
    )
    options: TimOptions
    search_space = {
        "support_weight": fslbench.Between(0.01, 1, log=True),
        "confidence_weight": fslbench.Between(0.01, 1, log=True),
        "tune_lr": fslbench.Between(1e-5, 1e-3, log=True),
    }
    transductive = True
    derived_from = ("loss", "logits", "entropy")
    recipes = {"smoke": {"tune_steps": 50}}

    def logits(self, weights: Tensor, features: Tensor) -> Tensor:
        return -self.options.temperature / 2 * fslbench.squared_distances(features, weights)

    def loss(self, weights: Tensor, task: fslbench.Task) -> Tensor:
        """λ CE - H(Y) + α H(Y|X)."""
        options, probs = self.options, self.logits(weights, task.query).softmax(2)
        return (
            options.support_weight * super().loss(weights, task)
            - options.balance_weight * self.entropy(probs.mean(1))
            + options.confidence_weight * self.entropy(probs).mean(1)
        )

    def entropy(self, probs: Tensor) -> Tensor:
        return -(probs * probs.clamp_min(1e-30).log()).sum(-1)

    def quick_grad(self, task: fslbench.Task) -> Callable[[Tensor], Tensor]:
        return tim_grad(task, self.options)
