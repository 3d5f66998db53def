"""A base for methods that learn from episodes."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fslbench.method import Method, Options, Setting
from fslbench.task import TrainingTask
from fslbench.training.feeds import Episodic
from fslbench.training.stage import Stage, Update, schedule


class EpisodicOptions(Options):
    steps: NonNegativeInt = 1000
    lr: PositiveFloat = 3e-3
    halve_every: PositiveInt | None = None  # steps; None warms up and then falls to zero
    clip: PositiveFloat | None = None  # the largest gradient norm
    train_ways: PositiveInt = 20
    train_shots: PositiveInt = 1
    train_queries: PositiveInt = 4
    tasks: PositiveInt = 1  # episodes in one step
    augment: NonNegativeFloat = 0.0  # strength

    def feed(self, unlabelled: int = 0) -> Episodic:
        shape = (self.train_ways, self.train_shots, self.train_queries)
        return Episodic(*shape, tasks=self.tasks, augment=self.augment, unlabelled=unlabelled)

    def capped(self, setting: Setting) -> dict[str, Any]:
        """The episode's size, cut down to the classes and images that there are."""
        shots = max(1, min(self.train_shots, setting.images_per_class - 1))
        return {
            "train_ways": max(2, min(self.train_ways, setting.train_classes)),
            "train_shots": shots,
            "train_queries": max(1, min(self.train_queries, setting.images_per_class - shots)),
        }


class EpisodicMethod(Method):
    """Trains all its modules with Adam, on the cross-entropy of `classify`."""

    options: EpisodicOptions
    default_backbone: ClassVar[str | Mapping[str, str]] = "conv4"
    recipes = {"smoke": {"steps": 5, "train_ways": 5, "train_queries": 2}}

    def embed(self, images: Tensor) -> Tensor:
        return self.backbone.features(images)

    def loss(self, task: TrainingTask) -> Tensor:
        return task.cross_entropy(self.classify(task.embedded(self.embed)))

    def stages(self) -> list[Stage]:
        options = self.options
        adam = partial(torch.optim.Adam, lr=options.lr, fused=True)
        update = Update(self, self.loss, adam, clip=options.clip)
        rate = schedule(options.steps, options.halve_every)
        return [Stage("episodes", options.steps, options.feed(), [update], rate)]

    @classmethod
    def fit_recipe(cls, options: EpisodicOptions, setting: Setting) -> dict[str, Any]:
        return options.capped(setting)
