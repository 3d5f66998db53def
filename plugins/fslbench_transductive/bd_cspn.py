"""Prototype rectification."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.normalised import NormalisedMethod, NormalisedOptions


class RectificationOptions(NormalisedOptions):
    sharpness: float = Field(
        10.0, gt=0, description="The factor on the cosines that weight features"
    )


class BdCspn(NormalisedMethod):
    """Class means rectified with pseudo-labelled queries."""

    name = "bd-cspn"
    citation = fslbench.Citation(
        "Liu et al.",
        2020,
        "Prototype Rectification for Few-Shot Learning",
        "https://arxiv.org/abs/1911.10713",
    )
    options: RectificationOptions
    transductive = True

    def classify(self, task: fslbench.Task) -> Tensor:
        task = task.map(self.normalised)
        return 10 * fslbench.cosines(task.query, self.prototypes(task))

    def prototypes(self, task: fslbench.Task) -> Tensor:
        """[episodes, ways, width]"""
        shift = task.support.mean(1, keepdim=True) - task.query.mean(1, keepdim=True)
        points = torch.cat([task.support, task.query + shift], dim=1)
        nearness = fslbench.cosines(points, task.class_means())
        labels = torch.cat([task.labels, nearness[:, task.labels.shape[1] :].argmax(2)], dim=1)
        strangers = labels[..., None] != torch.arange(task.ways, device=labels.device)
        weights = (self.options.sharpness * nearness).masked_fill(strangers, -torch.inf).softmax(1)
        return weights.mT @ points
