"""DeepEMD."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_episodic.meta_training import MetaTrainingOptions
from fslbench_heads.minibatches import descend, epoch
from fslbench_sets.local_features import MapMethod
from fslbench_sets.transport import best_flows

VALUES_AT_ONCE = 2**23


class EmdOptions(MetaTrainingOptions):
    temperature: float = Field(12.5, gt=0, description="The factor on the similarities")
    iterations: int = Field(40, gt=0, description="Of the transport solver")
    sfc_epochs: int = Field(5, ge=0, description="Passes that tune the maps of classes of 2+ shots")
    sfc_batch: int = Field(128, gt=0, description="Support images in a step of those passes")
    sfc_lr: float = Field(10.0, gt=0, description="Their learning rate")
    lr: float = Field(5e-4, gt=0)


def _paper(setting: fslbench.Setting) -> dict[str, Any]:
    sfc = {"sfc_epochs": 100, "sfc_batch": 4, "sfc_lr": 100, "iterations": 1000}
    return {"steps": 5000, "lr": 5e-4, "halve_every": 500, "tasks": 1, "train_queries": 15, **sfc}


class DeepEmd(MapMethod):
    """The Earth Mover's Distance between the local features of a query and of a class.

    This is DeepEMD-FCN, with no gradient through the flows, as in the code's default solver. Ours
    is iterative and batched. `fast` tunes the classes' maps for a few small steps.
    """

    name = "deepemd"
    display_name = "DeepEMD"
    citation = fslbench.Citation(
        "Zhang et al.",
        2020,
        "DeepEMD: Few-Shot Image Classification with Differentiable Earth Mover's Distance and "
        "Structured Classifiers",
        "https://arxiv.org/abs/2003.06777",
        "Logits and loss are within 0.1% of those of icoz69/DeepEMD, with its exact solver.",
    )
    options: EmdOptions
    search_space = {"sfc_lr": fslbench.Between(0.1, 1000, log=True)}
    test_options = ("sfc_epochs", "sfc_batch", "sfc_lr", "iterations")
    recipes = {"smoke": {"sfc_epochs": 1, "iterations": 10}, "paper": _paper}

    def classify(self, task: fslbench.Task) -> Tensor:
        several_shots = task.labels.shape[1] > task.ways and not self.training
        classes = self.structured_layer(task) if several_shots else task.class_means()
        pairs_of_places = classes.shape[:3].numel() * task.query.shape[2]
        queries = task.query.split(max(1, VALUES_AT_ONCE // pairs_of_places), dim=1)
        return torch.cat([self.logits(each, classes) for each in queries], dim=1)

    def logits(self, images: Tensor, classes: Tensor) -> Tensor:
        """[episodes, m, ways], of maps [episodes, m or ways, places, width]."""
        with torch.no_grad():
            # A local feature weighs as much as it agrees with the other side's mean.
            supply = _weights(torch.einsum("empd,ewd->emwp", images, classes.mean(2)))
            demand = _weights(torch.einsum("ewqd,emd->emwq", classes, images.mean(2)))
        images, classes = (fslbench.unit(x - x.mean(3, keepdim=True)) for x in (images, classes))
        cosines = torch.einsum("empd,ewqd->emwpq", images, classes)
        flows = best_flows(cosines, supply, demand, self.options.iterations)
        return self.options.temperature * (cosines * flows).sum((3, 4))

    @torch.enable_grad()
    def structured_layer(self, task: fslbench.Task) -> Tensor:
        """SFC: each class's map, tuned from the mean to classify the support."""
        options, classes = self.options, task.class_means().requires_grad_()
        optimizer = torch.optim.SGD([classes], options.sfc_lr, momentum=0.9, dampening=0.9)
        for _ in range(options.sfc_epochs):
            for batch in epoch(task, options.sfc_batch):
                descend(optimizer, batch.cross_entropy(self.logits(batch.inputs, classes)))
        return classes.detach()


def _weights(agreements: Tensor) -> Tensor:
    weights = agreements.relu() + 1e-3
    return weights / weights.sum(-1, keepdim=True)
