"""Meta-Baseline."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

import fslbench


class MetaBaselineOptions(fslbench.FeatureOptions, fslbench.StageOptions):
    steps: int = Field(400, ge=0)
    lr: float = Field(1e-3, gt=0)
    train_ways: int = Field(5, gt=0)
    train_queries: int = Field(5, gt=0)
    tasks: int = Field(4, gt=0)
    augment: float = Field(1.0, ge=0)


class MetaBaseline(fslbench.FeatureMethod):
    """The pretrained backbone, tuned by episodes for the cosine centroid.

    BatchNorm keeps its pretrained statistics.
    """

    name = "meta-baseline"
    display_name = "Meta-Baseline"
    replayable = True
    citation = fslbench.Citation(
        "Chen et al.", 2021, "Meta-Baseline: Exploring Simple Meta-Learning for Few-Shot Learning"
    )
    options: MetaBaselineOptions
    search_space = {
        "lr": fslbench.Between(1e-4, 1e-2, log=True),
        "augment": fslbench.Between(0, 1.5),
    }
    recipes = {"smoke": {"steps": 5, "tasks": 1}, "paper": {"steps": 4000, "train_queries": 15}}

    def build(self) -> None:
        self.scale = nn.Parameter(torch.tensor(10.0))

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
    def misnamed_on(cls, pretraining: str | None) -> str | None:
        return (
            None if pretraining else "on frozen features, it is `centroid`. Use --method centroid."
        )
