"""Meta-Baseline."""

from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import fslbench


class MetaBaselineOptions(fslbench.FeatureOptions, fslbench.EpisodicOptions):
    steps: NonNegativeInt = 400
    lr: PositiveFloat = 1e-3
    train_ways: PositiveInt = 5
    train_queries: PositiveInt = 5
    tasks: PositiveInt = 4
    augment: NonNegativeFloat = 1.0


class MetaBaseline(fslbench.FeatureMethod):
    """The pretrained backbone, tuned by episodes for the cosine centroid (Chen et al. 2021)."""

    name = "meta-baseline"
    options: MetaBaselineOptions
    recipes = {"smoke": {"steps": 5, "tasks": 1}, "paper": {"steps": 4000, "train_queries": 15}}

    def build(self) -> None:
        self.scale = nn.Parameter(torch.tensor(10.0), requires_grad=not self.backbone.frozen)

    def classify(self, task: fslbench.Task) -> Tensor:
        return self.scale * fslbench.cosines(task.query, task.class_means())

    def loss(self, task: fslbench.TrainingTask) -> Tensor:
        # The pretrained statistics stay, as a few episodes would estimate them worse.
        return task.cross_entropy(self.classify(task.embedded(self.backbone.eval())))

    def stages(self) -> list[fslbench.Stage]:
        options = self.options
        sgd = partial(torch.optim.SGD, lr=options.lr, momentum=0.9, weight_decay=5e-4)
        update = fslbench.Update(self, self.loss, sgd, clip=options.clip)
        rate = fslbench.schedule(options.steps, options.halve_every)
        episodes = fslbench.Stage("episodes", options.steps, options.feed(), [update], rate)
        return [*super().stages(), episodes]

    @classmethod
    def fit_recipe(cls, options: MetaBaselineOptions, setting: fslbench.Setting) -> dict[str, Any]:
        return options.capped(setting)
