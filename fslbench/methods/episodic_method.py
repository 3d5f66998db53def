"""A base for methods that learn from episodes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from fslbench.methods.feeds import Episodic
from fslbench.methods.method import Method
from fslbench.methods.muon import with_muon
from fslbench.methods.options import Options, Recipes, Setting
from fslbench.methods.stage import Stage, Update, schedule
from fslbench.specs.tuning import Between
from fslbench.tensors.task import TrainingTask

MUON_BOOST = 15


class StageOptions(Options):
    """The options of a stage that trains on episodes."""

    steps: int = Field(1000, ge=0, description="Steps of episodic training")
    lr: float = Field(3e-3, gt=0, description="The highest learning rate")
    halve_every: int | None = Field(
        None, gt=0, description="Steps between halvings of the rate; none: warm up, then fall to 0"
    )
    clip: float | None = Field(None, gt=0, description="The largest gradient norm")
    train_ways: int = Field(20, gt=0, description="Classes in a training episode")
    train_shots: int = Field(1, gt=0, description="Support images of each class in training")
    train_queries: int = Field(4, gt=0, description="Queries of each class in training")
    tasks: int = Field(1, gt=0, description="Episodes in one step")
    augment: float = Field(0.0, ge=0, description="The strength of augmentation; 1 is moderate")

    def feed(self, unlabelled: int = 0) -> Episodic:
        shape = (self.train_ways, self.train_shots, self.train_queries)
        return Episodic(*shape, tasks=self.tasks, augment=self.augment, unlabelled=unlabelled)

    def episodic_stage(self, name: str, updates: Sequence[Update], **more: Any) -> Stage:
        """With these options' steps, episodes and schedule. `more` are other fields of `Stage`."""
        rate = schedule(self.steps, self.halve_every)
        return Stage(name, self.steps, self.feed(), updates, rate, **more)


class EpisodicOptions(StageOptions):
    """The options that every `EpisodicMethod` has."""

    optimizer: Literal["muon", "adam"] = Field(
        "muon", description="muon (for hidden convolutions, with Adam for the rest) or adam"
    )


class EpisodicMethod(Method):
    """Trains all its modules on the cross-entropy of `classify`."""

    options: EpisodicOptions
    search_space: ClassVar[dict[str, Any]] = {
        "lr": Between(3e-4, 1e-2, log=True),
        "augment": Between(0, 1.5),
    }
    default_backbone: ClassVar[str | Mapping[str, str]] = "conv4"
    recipes: ClassVar[Recipes] = {
        "smoke": {"steps": 5, "train_ways": 5, "train_queries": 2},
        "paper": {"optimizer": "adam"},
    }

    def embed(self, images: Tensor) -> Tensor:
        return self.backbone.features(images)

    def loss(self, task: TrainingTask) -> Tensor:
        """The loss of one step, whose task holds images."""
        return task.cross_entropy(self.classify(task.embedded(self.embed)))

    def optimizer(self, parameters: list[Any]) -> torch.optim.Optimizer:
        """The optimiser for a list of parameters, or of torch's groups of them."""
        adam = torch.optim.Adam(parameters, self.options.lr, fused=True)
        return with_muon(adam, self, MUON_BOOST) if self.options.optimizer == "muon" else adam

    def stages(self) -> list[Stage]:
        update = Update(self, self.loss, self.optimizer, clip=self.options.clip)
        return [self.options.episodic_stage("episodes", [update])]


def episode_that_fits(options: StageOptions, setting: Setting) -> dict[str, Any]:
    """A recipe's training episode, cut down to the classes and images that there are."""
    shots = max(1, min(options.train_shots, setting.images_per_class - 1))
    return {
        "train_ways": max(2, min(options.train_ways, setting.train_classes)),
        "train_shots": shots,
        "train_queries": max(1, min(options.train_queries, setting.images_per_class - shots)),
    }
