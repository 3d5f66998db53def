"""Transductive Information Maximisation."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

import fslbench
from fslbench_classics import FineTune, FineTuneOptions


class TimOptions(FineTuneOptions):
    tune_steps: NonNegativeInt = 50
    tune_lr: PositiveFloat = 1e-3
    support_weight: NonNegativeFloat = 0.1  # on the cross-entropy
    confidence_weight: NonNegativeFloat = 0.1  # on each query's entropy
    balance_weight: NonNegativeFloat = 1.0  # on the entropy of the queries' mean prediction


class Tim(FineTune):
    """Fine-tuning towards confident and balanced predictions (Boudiaf et al. 2020)."""

    name = "tim"
    options: TimOptions
    transductive = True

    def points(self, task: fslbench.Task) -> Tensor:
        return torch.cat([task.support, task.query], dim=1)

    def slopes(self, logits: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
        options = self.options
        support, query = logits.tensor_split([targets.shape[2]], dim=2)
        log_chances = query.log_softmax(1)
        chances = log_chances.exp()
        log_marginal = chances.mean(2, keepdim=True).clamp_min(1e-30).log()
        # The gradient in the probabilities, up to a constant that the softmax ignores.
        pull = options.balance_weight * log_marginal - options.confidence_weight * log_chances
        on_queries = chances * (pull - (chances * pull).sum(1, keepdim=True)) / query.shape[2]
        return torch.cat(
            [options.support_weight * super().slopes(support, targets, shares), on_queries], 2
        )
