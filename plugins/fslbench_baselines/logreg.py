"""A softmax classifier, fitted to every episode of a batch at once."""

import math

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_baselines.normalised import NormalisedMethod, NormalisedOptions


class SoftmaxOptions(NormalisedOptions):
    penalty: float = Field(
        default=0.01, ge=1e-5
    )  # on the squared weights, beside the mean cross-entropy


class LogisticRegression(NormalisedMethod):
    """A softmax classifier on normalised features: the control for feature synthesis."""

    name = "logreg"
    options: SoftmaxOptions

    def classify(self, task: fslbench.Task) -> Tensor:
        task = task.map(self.normalised)
        weights, bias = fit_softmax(task.support, task.one_hot(), self.options.penalty)
        return torch.baddbmm(bias, weights, task.query.mT).mT


def fit_softmax(features: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Minimise the mean cross-entropy plus penalty / 2 times the squared weights.

    Takes features [episodes, n, width] of length at most 1, and one-hot targets
    [episodes, n, ways]. Returns weights [episodes, ways, width] and bias [episodes, ways, 1].
    """
    # Centring frees the bias from the weights, so each can take its own largest safe step.
    centre = features.mean(1, keepdim=True)
    features, targets, count = features - centre, targets.mT, features.shape[1]
    spread = torch.linalg.vector_norm(features, dim=(1, 2), keepdim=True).square() / count
    rate = 1 / (spread / 2 + penalty)
    momentum = (1 - (rate * penalty).sqrt()) / (1 + (rate * penalty).sqrt())
    weights = ahead = features.new_zeros(len(features), targets.shape[1], features.shape[2])
    bias = targets.mean(2, keepdim=True).log()
    # Nesterov's method shrinks the error by a factor e in every root of the condition number.
    for _ in range(math.ceil(4 * math.sqrt(1 + 0.5 / penalty))):
        errors = (torch.baddbmm(bias, ahead, features.mT).softmax(1) - targets) / count
        stepped = ahead - rate * torch.baddbmm(ahead, errors, features, beta=penalty)
        weights, ahead = stepped, stepped + momentum * (stepped - weights)
        bias = bias - 2 * errors.sum(2, keepdim=True)
    return weights, bias - weights @ centre.mT
