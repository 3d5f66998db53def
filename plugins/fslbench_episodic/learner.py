"""A base for methods that normalise whole episodes, and that others can wrap."""

from typing import NamedTuple

from pydantic import Field
from torch import Tensor

import fslbench


class LearnerOptions(fslbench.EpisodicOptions):
    batch_statistics: bool = Field(
        False, description="Normalise queries together, as the papers do. That is transductive"
    )


class Response(NamedTuple):
    logits: Tensor  # [episodes, images, ways]
    features: Tensor  # [episodes, images, width]


class Learner(fslbench.EpisodicMethod):
    options: LearnerOptions
    takes_features = False

    def build(self) -> None:
        self.transductive = self.options.batch_statistics

    def respond(self, task: fslbench.Task, extra: Tensor | None = None) -> Response:
        """Answer the query images and then any `extra` ones, which never move the statistics."""
        raise NotImplementedError

    def loss(self, task: fslbench.TrainingTask) -> Tensor:
        return task.cross_entropy(self.respond(task).logits)
