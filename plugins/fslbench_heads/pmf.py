"""The last stage of P>M>F: fine-tuning the whole backbone on each episode."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.func import functional_call

import fslbench
from fslbench_heads.minibatches import descend

SCALE = 10
IMAGES_AT_ONCE = 64


class PmfOptions(fslbench.FeatureOptions):
    mirror: bool = False
    tune_steps: int = Field(10, ge=0, description="Adam's steps on each episode")
    tune_lr: float = Field(1e-5, ge=0, description="Their learning rate")
    augment: float = Field(1.0, ge=0, description="The strength of augmentation; 1 is moderate")
    batch: int = Field(32, ge=2, description="The most support images in one step")


def _paper(setting: fslbench.Setting) -> dict[str, Any]:
    return {"tune_steps": 50, "batch": 500}


class Pmf(fslbench.Tuner):
    """Fine-tunes the backbone, so that augmented support images lie near their class's mean.

    It starts from any pretrained backbone, where the paper also meta-trains that. It has the
    harness's augmentation, and `fast` has 10 steps in place of 50. Choose the rate for each domain
    with `tune`, as the paper does.
    """

    name = "pmf"
    display_name = "P>M>F"
    citation = fslbench.Citation(
        "Hu et al.",
        2022,
        "Pushing the Limits of Simple Pipelines for Few-Shot Learning",
        "https://arxiv.org/abs/2204.07305",
        "Logits equal those of hushell/pmf_cvpr22.",
    )
    options: PmfOptions
    search_space = {"tune_lr": [0, 1e-5, 1e-4, 1e-3, 1e-2]}
    recipes = {"smoke": {"tune_steps": 1}, "paper": _paper}
    embed = fslbench.Method.embed  # Its tasks hold images.

    def tune(self, task: fslbench.Task) -> fslbench.Adapted:
        options, (images,), (labels,) = self.options, task.support, task.labels
        # In evaluation mode, so that BatchNorm keeps its statistics.
        backbone = self.backbone.trainable_copy().eval()
        optimizer = torch.optim.Adam(backbone.parameters(), options.tune_lr)
        for _ in range(options.tune_steps if options.tune_lr else 0):
            rows = torch.randperm(len(images))[: options.batch].sort().values
            descend(optimizer, self.loss(backbone, images[rows], labels[rows]))
        weights: fslbench.Adapted = {
            f"backbone.{name}": each for name, each in backbone.named_parameters()
        }
        with torch.no_grad():
            features = self._features(weights, images)[None]
        return weights | {"means": replace(task, support=features).class_means()[0]}

    def loss(self, backbone: fslbench.Backbone, images: Tensor, labels: Tensor) -> Tensor:
        """Of support images [count, ...], which may lack some classes."""
        classes, labels = labels.unique(return_inverse=True)
        task = fslbench.Task(backbone(images)[None], labels[None], images, len(classes))
        logits = SCALE * fslbench.cosines(
            backbone(self.augmented(images))[None], task.class_means()
        )
        return task.support_cross_entropy(logits)[0]

    def augmented(self, images: Tensor) -> Tensor:
        return fslbench.augment(images, self.options.augment, self.context.characters)

    def tuned_logits(self, tuned: fslbench.Adapted, query: Tensor) -> Tensor:
        return SCALE * fslbench.cosines(self._features(tuned, query), tuned["means"])

    def _features(self, tuned: fslbench.Adapted, images: Tensor) -> Tensor:
        own = self.backbone.named_parameters()
        weights = {name: tuned[f"backbone.{name}"].to(each.dtype) for name, each in own}

        def embed(batch: Tensor) -> Tensor:
            return functional_call(self.backbone, weights, batch)

        batches = images.split(IMAGES_AT_ONCE)
        return torch.cat(
            [embed(b) + embed(b.flip(3)) if self.mirrors else embed(b) for b in batches]
        )

    @classmethod
    def unsuited_to(cls, backbone: type[fslbench.Backbone]) -> str | None:
        return "tunes a network, so it needs images." if backbone.name == "precomputed" else None
