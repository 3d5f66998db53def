"""Prototypical Networks."""

from typing import Any

from pydantic import PositiveFloat
from torch import Tensor

import fslbench


class MetricLearner(fslbench.EpisodicMethod):
    """Trains on ProtoNet's episodes and schedules."""

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        if name == "smoke":
            return super().recipe(name, setting)
        if name == "paper":
            ways = 60 if setting.characters else 30 if setting.shots == 1 else 20
            queries = 5 if setting.characters else 15
            episode = {"train_ways": ways, "train_shots": setting.shots, "train_queries": queries}
            return {"steps": 20_000, "lr": 1e-3, "halve_every": 2000, **episode}
        if setting.characters:
            steps = min(4000, max(100, setting.train_images // 16))
            return {"steps": steps, "train_ways": 60, "train_queries": 1, "augment": 1}
        most_steps = 8000 if setting.shape[-1] <= 32 else 4800
        steps = min(most_steps, max(100, setting.train_images // 4))
        # Strong augmentation repays its slower learning only where each image is seen often.
        augment = 1 if steps > setting.train_images / 6 else 0.3
        return {"steps": steps, "train_shots": 3, "train_queries": 3, "augment": augment}


class ProtoNetOptions(fslbench.EpisodicOptions):
    # If set, the loss takes this times the mean of the squared differences, and not their sum.
    sharpness: PositiveFloat | None = None


class ProtoNet(MetricLearner):
    """Nearest class mean in a learned space, by squared distance (Snell et al. 2017)."""

    name = "protonet"
    options: ProtoNetOptions

    def classify(self, task: fslbench.Task) -> Tensor:
        return -fslbench.squared_distances(task.query, task.class_means())

    def loss(self, task: fslbench.TrainingTask) -> Tensor:
        scale = (self.options.sharpness or self.backbone.width) / self.backbone.width
        return task.cross_entropy(scale * self.classify(task.embedded(self.embed)))

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        # Photographs have many features, whose sum starts far too sharp for a short training.
        softened = {"sharpness": 16} if name == "fast" and not setting.characters else {}
        return super().recipe(name, setting) | softened


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [ProtoNet]
