"""Transductive fine-tuning."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.distributions import Categorical
from torch.nn import functional

import fslbench
from fslbench_heads.minibatches import descend
from fslbench_heads.normalised import NormalisedMethod, NormalisedOptions
from fslbench_transductive.quick_grads import linear_grads


class TransductiveOptions(NormalisedOptions):
    tune_steps: int = Field(25, ge=0, description="Pairs of Adam's steps on each episode")
    tune_lr: float = Field(3e-3, gt=0, description="Their learning rate")
    temperature: float = Field(5.0, gt=0, description="The factor on the logits")
    confidence_weight: float = Field(1.0, ge=0, description="On the queries' entropy")
    tune_backbone: bool = Field(
        False, description="Tune the backbone too, on images. Features are then not centred"
    )


PAPER: dict[str, Any] = {"tune_lr": 5e-5, "temperature": 1, "tune_backbone": True, "centre": False}


class TransductiveFineTune(NormalisedMethod):
    """Steps on the support's cross-entropy alternate with steps on the queries' entropy.

    The classifier takes the features, and not the logits of the training classes. `fast` tunes only
    that classifier, with sharper logits and a higher rate. `paper` tunes the backbone too.
    """

    name = "transductive-finetune"
    display_name = "Transductive fine-tuning"
    citation = fslbench.Citation(
        "Dhillon et al.",
        2020,
        "A Baseline for Few-Shot Image Classification",
        "https://arxiv.org/abs/1909.02729",
        "Logits equal those of amazon-science/few-shot-baseline, with and without the backbone.",
    )
    options: TransductiveOptions
    search_space = {
        "tune_lr": fslbench.Between(1e-5, 1e-2, log=True),
        "temperature": fslbench.Between(1, 30, log=True),
    }
    recipes = {"smoke": {"tune_steps": 3}, "paper": PAPER}
    transductive = True

    def classify(self, task: fslbench.Task) -> Tensor:
        options = self.options
        if options.tune_backbone:
            return torch.cat([self.with_backbone(episode) for episode in task.episodes()])
        weights = first_weights(task.map(lambda x: x - self.base_mean) if options.centre else task)
        task = task.map(lambda features: with_one(self.normalised(features)))
        optimizer = torch.optim.Adam([weights], options.tune_lr, fused=True)
        for grad in options.tune_steps * linear_grads(task, options):
            weights.grad = grad(weights)
            optimizer.step()
        return options.temperature * task.query @ weights.mT

    def with_backbone(self, episode: fslbench.Task) -> Tensor:
        options, backbone = self.options, self.backbone.trainable_copy()
        weights = first_weights(episode.without_queries().embedded(backbone)).requires_grad_()
        optimizer = torch.optim.Adam([weights, *backbone.parameters()], options.tune_lr)

        def logits(images: Tensor) -> Tensor:
            return options.temperature * with_one(fslbench.unit(backbone(images[0]))) @ weights.mT

        backbone.network.train()  # As in the code, BatchNorm follows the episode's images.
        with torch.enable_grad(), fslbench.seeded("tuning", episode.seeds):
            for _ in range(options.tune_steps):
                descend(optimizer, episode.support_cross_entropy(logits(episode.support)).sum())
                entropies = Categorical(logits=logits(episode.query)).entropy()
                descend(optimizer, options.confidence_weight * entropies.mean())
        backbone.eval()
        return logits(episode.query)

    @property
    def embeds(self) -> bool:
        return not self.options.tune_backbone

    @property
    def needs_base(self) -> bool:
        return super().needs_base and self.embeds


def first_weights(task: fslbench.Task) -> Tensor:
    """[episodes, ways, width + 1]: the directions of the class means, and a bias of 0."""
    return functional.pad(fslbench.unit(task.class_means()), (0, 1))


def with_one(features: Tensor) -> Tensor:
    return functional.pad(features, (0, 1), value=1)
