"""Relation Networks."""

from contextlib import ExitStack
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import fslbench
from fslbench_metagan.learner import Learner, LearnerOptions, Response, fast_schedule
from fslbench_metagan.normalisation import SwitchableNorm, normalising, use_own_norms

WIDTH = 64
SMALLEST_UNPADDED_MAP = 10


class RelationOptions(LearnerOptions):
    objective: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    shots_pooling: Literal["mean", "sum"] = "mean"  # a sum ties the model to its shot count
    hidden: PositiveInt = 64
    clip: PositiveFloat | None = 0.5


class RelationHead(nn.Module):
    """Scores every pair of a class's maps and an image's maps."""

    def __init__(self, shape: tuple[int, ...], hidden: int) -> None:
        super().__init__()
        padding = int(shape[-1] < SMALLEST_UNPADDED_MAP)
        # The first convolution of a concatenated pair is the sum of two convolutions, and so it
        # runs once for each image, not once for each pair.
        self.of_class = nn.Conv2d(shape[0], WIDTH, 3, padding=padding, bias=False)
        self.of_image = nn.Conv2d(shape[0], WIDTH, 3, padding=padding, bias=False)
        self.blocks = nn.Sequential()
        side = shape[-1]
        for block in range(2):
            if block:
                self.blocks.append(nn.Conv2d(WIDTH, WIDTH, 3, padding=padding, bias=False))
            side -= 2 * (1 - padding)
            window = min(2, side)
            side //= window
            self.blocks.extend([SwitchableNorm(WIDTH), nn.MaxPool2d(window), nn.ReLU(inplace=True)])
        self.score = nn.Sequential(
            nn.Linear(WIDTH * side**2, hidden), nn.ReLU(), nn.Linear(hidden, 1)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, classes: Tensor, images: Tensor) -> Tensor:
        """[episodes, ways, c, h, w] and [episodes, m, c, h, w] give [episodes, m, ways]."""

        def halves(conv: nn.Module, maps: Tensor) -> Tensor:
            return conv(maps.flatten(0, 1)).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])

        pairs = halves(self.of_image, images)[:, :, None] + halves(self.of_class, classes)[:, None]
        related = self.blocks(pairs.flatten(0, 2).permute(0, 3, 1, 2))
        return self.score(related.permute(0, 2, 3, 1).flatten(1)).view(pairs.shape[:3])


class RelationNet(Learner):
    """A small network scores each pair of a class and a query (Sung et al. 2018)."""

    name = "relationnet"
    options: RelationOptions
    default_backbone = {"smoke": "light4", "fast": "light4", "paper": "relation4"}

    def build(self) -> None:
        super().build()
        use_own_norms(self.backbone)
        self.head = RelationHead(self.backbone.map_shape, self.options.hidden)
        self.episodes_at_once = 1 if self.transductive else 4

    def embed(self, images: Tensor) -> Tensor:
        return images if self.transductive else self.backbone.maps(images)

    def classify(self, task: fslbench.Task) -> Tensor:
        if not self.transductive:
            return self._scores(task, task.query)
        episodes = zip(
            task.support.split(1), task.labels.split(1), task.query.split(1), strict=True
        )
        return torch.cat(
            [self.respond(fslbench.Task(*each, task.ways)).logits for each in episodes]
        )

    def respond(self, task: fslbench.Task, fakes: Tensor | None = None) -> Response:
        with ExitStack() as stack:
            if fakes is not None:
                stack.enter_context(normalising(self, "record"))
            elif self.transductive:
                stack.enter_context(normalising(self, "batch"))
            task = task.embedded(self.backbone.maps)
            logits, maps = self._scores(task, task.query), task.query
            if fakes is not None:
                stack.enter_context(normalising(self, "replay"))
                fakes = self.backbone.maps(fakes.flatten(0, 1)).unflatten(0, fakes.shape[:2])
                logits = torch.cat([logits, self._scores(task, fakes)], dim=1)
                maps = torch.cat([maps, fakes], dim=1)
        return Response(logits, maps.permute(0, 1, 3, 4, 2).flatten(2))

    def _scores(self, task: fslbench.Task, maps: Tensor) -> Tensor:
        classes = task.class_means()
        if self.options.shots_pooling == "sum":
            classes = classes * task.one_hot().sum(1)[..., None, None, None]
        mixed = self.training and self.backbone.mixed_precision
        with torch.autocast(maps.device.type, torch.bfloat16, enabled=mixed):
            return self.head(classes, maps).to(maps.dtype)

    def loss(self, task: fslbench.TrainingTask) -> Tensor:
        if self.options.objective == "cross_entropy":
            return super().loss(task)
        scores = self.respond(task).logits.sigmoid()
        return functional.mse_loss(
            scores, functional.one_hot(task.query_labels, task.ways).to(scores)
        )

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        if name == "smoke":
            return super().recipe(name, setting)
        if name == "fast":
            ways, shots, queries = (30, 1, 1) if setting.characters else (16, 2, 2)
            episode = {"train_ways": ways, "train_shots": shots, "train_queries": queries}
            rate = {} if setting.characters else {"lr": 2e-3}
            return fast_schedule(setting, augment=0.5) | episode | rate
        images_per_class = 20 if setting.ways <= 5 else 10
        return {
            "steps": 1_000_000 if setting.characters else 500_000,
            "lr": 1e-3,
            "halve_every": 100_000,
            "train_ways": setting.ways,
            "train_shots": setting.shots,
            "train_queries": max(1, images_per_class - setting.shots) if setting.characters else 15,
            "objective": "squared_error",
            "shots_pooling": "sum",
            "hidden": 8,
            "batch_statistics": True,
        }
