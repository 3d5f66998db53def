"""The class-adaptive linear probe."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.minibatches import descend, epoch
from fslbench_vision_language.few_shot import FewShot
from fslbench_vision_language.schedules import dassl_epochs


class ClapOptions(fslbench.FeatureOptions):
    epochs: int = Field(300, ge=0, description="Passes over the support")
    batch: int = Field(256, gt=0, description="Support features in one step")
    tune_lr: float = Field(0.1, gt=0, description="SGD's first learning rate")
    constraint: float = Field(
        1.0, ge=0, description="A factor on the penalty; 0 is the ZS-LP probe"
    )


class Clap(FewShot):
    """Trains the text features, and holds each near its start as far as zero-shot is right there.

    None. It needs no validation images.
    """

    name = "clap"
    display_name = "CLAP"
    citation = fslbench.Citation(
        "Silva-Rodríguez et al.",
        2024,
        "A Closer Look at the Few-Shot Adaptation of Large Vision-Language Models",
        "https://arxiv.org/abs/2312.12730",
        "Logits equal those of jusiro/CLAP.",
    )
    options: ClapOptions
    search_space = {"constraint": fslbench.Between(0.01, 10, log=True)}
    recipes = {"smoke": {"epochs": 5}}

    @torch.enable_grad()
    def fit(self, task: fslbench.Task, text: Tensor) -> fslbench.Adapted:
        options, prototypes = self.options, text.clone().requires_grad_()
        # λ is the mean zero-shot probability that a class's support gives to that class.
        probs = self.clip_logits(task.support, text).softmax(2)
        multipliers = options.constraint * (task.class_shares() * probs.mT).sum(2)
        optimizer = torch.optim.SGD([prototypes], options.tune_lr, momentum=0.9)
        for _ in dassl_epochs(optimizer, options.epochs):
            for batch in epoch(task, options.batch, drop_last=True):
                logits = self.clip_logits(batch.inputs, prototypes)
                penalty = (multipliers * (prototypes - text).square().sum(2)).mean(1)
                descend(optimizer, batch.cross_entropy(logits) + penalty.sum())
        return {"prototypes": prototypes.detach()}

    def logits(self, fitted: fslbench.Adapted, features: Tensor) -> Tensor:
        return self.clip_logits(features, fitted["prototypes"])
