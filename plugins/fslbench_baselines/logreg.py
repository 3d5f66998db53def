"""A softmax classifier, fitted to every episode of a batch at once."""

import math

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_baselines.normalised import NormalisedMethod, NormalisedOptions


class SoftmaxOptions(NormalisedOptions):
    penalty: float = Field(
        default=0.03, ge=1e-5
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
    """Minimise the class-balanced cross-entropy plus penalty / 2 times the squared weights.

    Takes features [episodes, n, width] of length at most 1, and one-hot targets
    [episodes, n, ways]. Returns weights [episodes, ways, width] and bias [episodes, ways, 1].
    """
    targets = targets.mT
    shares = balanced_shares(targets)
    # Centring frees the bias from the weights, so each can take its own largest safe step.
    centre = shares @ features
    features = features - centre
    spread = shares @ torch.linalg.vector_norm(features, dim=2, keepdim=True).square()
    rate = 1 / (spread / 2 + penalty)
    momentum = (1 - (rate * penalty).sqrt()) / (1 + (rate * penalty).sqrt())
    weights = ahead = features.new_zeros(len(features), targets.shape[1], features.shape[2])
    bias = torch.zeros_like(weights[..., :1])
    # Nesterov's method shrinks the error by a factor e in every root of the condition number.
    for _ in range(math.ceil(4 * math.sqrt(1 + 0.5 / penalty))):
        errors = (torch.baddbmm(bias, ahead, features.mT).softmax(1) - targets) * shares
        stepped = ahead - rate * torch.baddbmm(ahead, errors, features, beta=penalty)
        weights, ahead = stepped, stepped + momentum * (stepped - weights)
        bias = bias - 2 * errors.sum(2, keepdim=True)
    return weights, bias - weights @ centre.mT


def balanced_shares(targets: Tensor) -> Tensor:
    """Weights [episodes, 1, n] that make every class count alike, for targets [episodes, ways, n].

    How many examples someone happened to collect says nothing about how common a class is.
    """
    return (targets / targets.sum(2, keepdim=True)).mean(1, keepdim=True)
