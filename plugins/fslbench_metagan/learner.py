"""What MetaGAN needs from a base learner."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import fslbench


class LearnerOptions(fslbench.EpisodicOptions):
    batch_statistics: bool = False  # normalise queries together, as the papers do: transductive


class Response(NamedTuple):
    logits: Tensor  # [episodes, images, ways]
    features: Tensor  # [episodes, images, width]


class Learner(fslbench.EpisodicMethod):
    options: LearnerOptions
    takes_features = False

    def build(self) -> None:
        self.transductive = self.options.batch_statistics

    def respond(self, task: fslbench.Task, fakes: Tensor | None = None) -> Response:
        """Answer the query images and then any fakes, which never move the statistics."""
        raise NotImplementedError

    def loss(self, task: fslbench.TrainingTask) -> Tensor:
        return task.cross_entropy(self.respond(task).logits)

    def stages(self) -> list[fslbench.Stage]:
        (stage,) = super().stages()
        return [replace(stage, updates=[replace(stage.updates[0], optimizer=self.adam)])]

    def adam(self, parameters: list[nn.Parameter], **settings: Any) -> torch.optim.Optimizer:
        groups = self.parameter_groups(parameters)
        return torch.optim.Adam(groups, self.options.lr, fused=True, **settings)

    def parameter_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        return [{"params": parameters}]


def fast_schedule(setting: fslbench.Setting, augment: float) -> dict[str, float]:
    """The length and augmentation of `fast`. Few labels need full augmentation."""
    images_per_step = 3 if setting.semi_supervised else 8
    return {
        "steps": min(5000, max(100, setting.train_images // images_per_step)),
        "augment": 1 if setting.semi_supervised else augment if setting.characters else 0.3,
    }
