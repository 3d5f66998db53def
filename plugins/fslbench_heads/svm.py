"""The baseline of the D²GAN paper."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.normalised import NormalisedMethod, NormalisedOptions


class SvmOptions(NormalisedOptions):
    c: float = Field(0.1, gt=0, description="The inverse strength of regularisation")
    normalise: bool = Field(True, description="False gives raw features, not centred or scaled")


def _without_centring(setting: fslbench.Setting) -> dict[str, Any]:
    # With no training classes to centre on, features lie close together and need large weights.
    return {} if setting.train_classes else {"c": 10}


class Svm(NormalisedMethod):
    """scikit-learn's linear support vector machine on normalised features.

    The D²GAN paper gives no settings for this baseline. C and the normalisation were chosen on
    validation classes.
    """

    name = "svm"
    display_name = "SVM"
    citation = fslbench.Citation(
        "Li et al.",
        2020,
        "Adversarial Feature Hallucination Networks for Few-Shot Learning",
        "https://arxiv.org/abs/2003.13193",
        "Labels equal scikit-learn's own.",
    )
    options: SvmOptions
    search_space = {"c": fslbench.Between(1e-3, 100, log=True)}
    recipes = dict.fromkeys(("smoke", "fast", "paper"), _without_centring)

    def classify(self, task: fslbench.Task) -> Tensor:
        from sklearn import config_context
        from sklearn.svm import LinearSVC

        if self.options.normalise:
            task = task.map(self.normalised)
        weights, shares = [], task.support_weights()
        examples = (values.cpu().numpy() for values in (task.support, task.labels, shares))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for episode in zip(*examples, strict=True):
                svm = LinearSVC(C=self.options.c, random_state=0, max_iter=10_000)
                svm.fit(*episode)
                weights.append(np.c_[svm.coef_, svm.intercept_].T)
        planes = torch.from_numpy(np.stack(weights)).float().to(task.query.device)
        if task.ways == 2:  # Two classes share one plane.
            planes = torch.cat([-planes, planes], dim=2)
        return task.query @ planes[:, :-1] + planes[:, -1:]
