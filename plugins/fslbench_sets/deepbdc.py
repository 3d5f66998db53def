"""Deep Brownian Distance Covariance."""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import fslbench
from fslbench_episodic.meta_training import MetaTrainingOptions
from fslbench_sets.local_features import MapMethod

VALUES_AT_ONCE = 2**18
BATCH = 64


class BdcOptions(MetaTrainingOptions):
    channels: int | None = Field(
        128, ge=2, description="A 1 × 1 convolution first reduces the maps to so many; none: all"
    )
    length: float | None = Field(3.0, gt=0, description="Matrices are scaled to this length")
    class_steps: int = Field(
        2400, ge=0, description="Steps before the episodes, in which matrices classify all classes"
    )
    class_lr: float = Field(1e-2, gt=0, description="Their rate. The backbone has a tenth of it")
    dropout: float = Field(0.5, ge=0, lt=1, description="On the matrices, in those steps")


def _paper(setting: fslbench.Setting) -> dict[str, Any]:
    episode = {"train_shots": setting.shots, "train_queries": 16, "tasks": 1}
    steps = 100_000 if setting.shots == 1 else 60_000
    matrices = {
        "channels": None,
        "length": None,
        "class_steps": 30_000,
        "class_lr": 1e-3,
        "dropout": 0.8,
    }
    return {"steps": steps, "lr": 1e-4, "halve_every": steps // 8, **matrices, **episode}


class DeepBdc(MapMethod):
    """Prototypes of a matrix that says how an image's channels depend on each other.

    This is Meta DeepBDC. Its training on all classes goes on from the shared pretraining, on maps
    of half the paper's side. `fast` has fewer channels, and matrices of one length.
    """

    name = "deepbdc"
    display_name = "DeepBDC"
    replayable = True
    citation = fslbench.Citation(
        "Xie et al.",
        2022,
        "Joint Distribution Matters: Deep Brownian Distance Covariance for Few-Shot Classification",
        "https://arxiv.org/abs/2204.04567",
        "Logits and loss equal those of Fei-Long121/DeepBDC.",
    )
    options: BdcOptions
    search_space = {"channels": [64, 128, 256]}
    recipes = {"smoke": {"channels": 16, "class_steps": 2}, "paper": _paper}
    episodes_at_once = 1

    def build(self) -> None:
        super().build()
        (width, rows, columns), channels = self.backbone.map_shape, self.options.channels
        self.reduce = fslbench.ConvBlock(width, channels, kernel=1) if channels else nn.Identity()
        self.log_temperature = nn.Parameter(torch.tensor(-math.log(2 * rows * columns)))

    def maps(self, images: Tensor) -> Tensor:
        return self.reduce(super().maps(images))

    def classify(self, task: fslbench.Task) -> Tensor:
        """The inner product for one shot, and the squared distance for more."""
        task = task.map(self.pooled)
        if task.labels.shape[1] == task.ways:
            return task.query @ task.class_means().mT
        # At one length, half the distance is on the inner product's scale.
        scale = 0.5 if self.options.length else 1
        return -scale * fslbench.squared_distances(task.query, task.class_means())

    def pooled(self, features: Tensor) -> Tensor:
        """[episodes, count, places, c] gives upper triangles [episodes, count, c (c + 1) / 2]."""
        channels = features.shape[3]
        rows, columns = torch.triu_indices(channels, channels, device=features.device)
        batches = features.flatten(0, 1).split(max(1, VALUES_AT_ONCE // channels**2))
        places = channels * rows + columns
        triangles = [self.bdc(batch).flatten(1).index_select(1, places) for batch in batches]
        pooled = torch.cat(triangles).unflatten(0, features.shape[:2])
        return self.options.length * fslbench.unit(pooled) if self.options.length else pooled

    def bdc(self, features: Tensor) -> Tensor:
        """The distances between channels, centred by rows and by columns: [count, c, c]."""
        channels = features.mT * (self.log_temperature / 2).exp()
        distances = (fslbench.squared_distances(channels, channels).relu() + 1e-5).sqrt()
        means = distances.mean(2, keepdim=True)
        return distances - means - (means.mT - means.mean(1, keepdim=True))

    def stages(self) -> list[fslbench.Stage]:
        options, (*pretraining, episodes) = self.options, super().stages()
        channels = options.channels or self.backbone.map_shape[0]
        classifier = nn.Linear(channels * (channels + 1) // 2, self.context.train_classes)

        def loss(batch: fslbench.Batch) -> Tensor:
            pooled = self.pooled(self.embed(batch.inputs)[None])[0]
            logits = classifier(nn.functional.dropout(pooled, options.dropout))
            return nn.functional.cross_entropy(logits, batch.labels)

        def adam(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
            groups = self.rate_groups(parameters, options.class_lr)
            return torch.optim.Adam(groups, options.class_lr / 10, fused=True)

        update = fslbench.Update(nn.ModuleList([self, classifier]), loss, adam)
        feed = fslbench.Batches(BATCH, options.augment)
        rate = fslbench.schedule(options.class_steps)
        classes = fslbench.Stage("classes", options.class_steps, feed, [update], rate)
        return [*pretraining, classes, episodes]
