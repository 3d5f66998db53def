"""Logistic regression."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.normalised import NormalisedMethod, NormalisedOptions
from fslbench_heads.softmax_solver import fit_softmax


class SoftmaxOptions(NormalisedOptions):
    penalty: float = Field(0.03, ge=1e-5, description="On the classifier's squared weights")


def _without_centring(setting: fslbench.Setting) -> dict[str, Any]:
    # With no training classes to centre on, features lie close together and need large weights.
    return {} if setting.train_classes else {"penalty": 3e-5}


class LogisticRegression(NormalisedMethod):
    """A softmax classifier on normalised features: the control for feature synthesis.

    Features are centred, and the penalty was chosen on validation classes. It minimises the
    support's cross-entropy plus `penalty` / 2 × ‖W‖², until W is within 1% of the optimum.
    """

    name = "logreg"
    display_name = "Logistic regression"
    citation = fslbench.Citation(
        "Tian et al.",
        2020,
        "Rethinking Few-Shot Image Classification: A Good Embedding Is All You Need?",
        checked="Its weights are scikit-learn's optimum.",
    )
    options: SoftmaxOptions
    search_space = {"penalty": fslbench.Between(1e-5, 1, log=True)}
    recipes = dict.fromkeys(("smoke", "fast", "paper"), _without_centring)

    def classify(self, task: fslbench.Task) -> Tensor:
        return self.fit_and_answer(task.map(self.normalised))

    def fit_and_answer(self, task: fslbench.Task) -> Tensor:
        weights, bias = fit_softmax(task, self.options.penalty)
        return torch.baddbmm(bias, weights, task.query.mT).mT
