"""Tip-Adapter-F."""

import math

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.minibatches import descend, epoch
from fslbench_vision_language.base import validation_hits, where_episodes
from fslbench_vision_language.schedules import cosine
from fslbench_vision_language.tip_adapter import TipAdapter, TipOptions


class TipFOptions(TipOptions):
    beta: float = Field(1.0, gt=0)
    epochs: int = Field(100, ge=0, description="Passes over the support")
    batch: int = Field(256, gt=0, description="Support features in one step")
    tune_lr: float = Field(1e-3, gt=0, description="AdamW's first learning rate")


class TipAdapterF(TipAdapter):
    """`tip-adapter` whose keys are trained on the support.

    The authors' code chooses the epoch on the test set. Here the validation images choose it, and
    without them it is the last. `fast` has 100 epochs, as small supports give few steps.
    """

    name = "tip-adapter-f"
    display_name = "Tip-Adapter-F"
    citation = fslbench.Citation(
        "Zhang et al.",
        2022,
        "Tip-Adapter: Training-free Adaption of CLIP for Few-shot Classification",
        "https://arxiv.org/abs/2207.09519",
        "Logits equal those of gaopengcuhk/Tip-Adapter.",
    )
    options: TipFOptions
    search_space = {"tune_lr": fslbench.Between(1e-4, 3e-2, log=True)}
    recipes = {"smoke": {"epochs": 3}, "paper": {"epochs": 20}}

    @torch.enable_grad()
    def trained_keys(self, task: fslbench.Task, cache: fslbench.Adapted) -> Tensor:
        options, keys = self.options, cache["keys"].clone().requires_grad_()
        optimizer = torch.optim.AdamW([keys], options.tune_lr, eps=1e-4)
        steps = max(1, options.epochs * math.ceil(keys.shape[1] / options.batch))
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: cosine(step, steps))
        training, best = cache | {"keys": keys}, cache["keys"]
        most_hits = task.labels.new_full((len(keys),), -1)
        for _ in range(options.epochs):
            for batch in epoch(task, options.batch):
                descend(optimizer, batch.cross_entropy(self.logits(training, batch.inputs)))
                schedule.step()
            if task.validation is not None:
                hits = validation_hits(task, self.logits(training, task.validation))
                best = where_episodes(hits > most_hits, keys.detach(), best)
                most_hits = most_hits.maximum(hits)
        return keys.detach() if task.validation is None else best
