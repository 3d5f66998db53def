"""The plugin contract for pretrainings."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fslbench.methods.feeds import Batches
from fslbench.methods.method import Method
from fslbench.methods.muon import with_muon
from fslbench.methods.options import Options, Recipes, Setting
from fslbench.methods.stage import Stage, Update, schedule
from fslbench.tensors.distances import cosines
from fslbench.tensors.task import Batch, Task

PREFIX = "pretrain_"
USUAL_BATCH = 128
MUON_BOOST = 0.6


class PretrainingOptions(Options):
    """Users set these with the prefix: `--set pretrain_steps=500`."""

    steps: int = Field(2300, ge=0, description="Steps of pretraining")
    batch: int = Field(USUAL_BATCH, ge=2, description="Images in one step")
    optimizer: Literal["muon", "sgd", "adam"] = Field(
        "muon", description="muon (for hidden convolutions, with sgd for the rest), sgd or adam"
    )
    lr: float = Field(0.2, gt=0, description="The highest learning rate")
    halve_every: int | None = Field(
        None, gt=0, description="Steps between halvings of the rate; none: warm up, then fall to 0"
    )
    weight_decay: float = Field(
        1e-3, ge=0, description="The L2 penalty on the weights outside Muon"
    )
    smoothing: float = Field(0.1, ge=0, lt=1, description="Label smoothing")
    augment: float = Field(1.0, ge=0, description="The strength of augmentation; 1 is moderate")
    halved: float = Field(
        0.0, ge=0, le=1, description="The first share of the steps, which see half-size images"
    )
    turned: float = Field(
        0.0, ge=0, le=0.75, description="The share of a batch that is rotated, as further classes"
    )
    seed: int | None = Field(
        None, ge=0, description="In place of --seed, which then varies only the method's own stages"
    )


def _epoch(setting: Setting) -> int:
    return max(1, setting.train_images // USUAL_BATCH)


def _fast(setting: Setting) -> dict[str, Any]:
    most_steps = 2300 if setting.shape[-1] <= 32 else 4000
    steps = min(most_steps, (10 if setting.characters else 60) * _epoch(setting))
    if setting.characters:
        return {"steps": steps}
    # Strong augmentation repays its slower learning only where each image is seen often.
    augment = 1 if steps > 20 * _epoch(setting) else 0.5
    return {"steps": steps, "augment": augment, "halved": 0.3 * (setting.shape[-1] >= 32)}


def _paper(setting: Setting) -> dict[str, Any]:
    """Section 4.1 of the D²GAN paper."""
    return {
        "steps": 100 * _epoch(setting),
        "optimizer": "adam",
        "lr": 1e-3,
        "halve_every": 10 * _epoch(setting),
        "weight_decay": 0,
        "smoothing": 0,
    }


class Pretraining(Method):
    """Trains a backbone on the training classes, once for every head that is scored on it.

    A subclass gives its `name`, and changes `loss`, `logits`, `optimizer` or `stages`. It is built,
    trained and validated as a method is, with the cosine centroid as its head. Only the
    backbone's weights are handed on.
    """

    options: PretrainingOptions
    recipes: ClassVar[Recipes] = {
        "smoke": {"steps": 10, "batch": 32, "lr": 0.05, "optimizer": "sgd"},
        "fast": _fast,
        "paper": _paper,
    }

    def _provide(self) -> None:
        self.classifier = nn.Parameter(torch.zeros(self.classes, self.backbone.width))

    @property
    def classes(self) -> int:
        """How many labels a batch can have: the training classes, and any rotations of them."""
        return self.context.train_classes * (4 if self.options.turned else 1)

    def logits(self, images: Tensor) -> Tensor:
        """The logits [count, classes], by the weights `self.classifier` [classes, width]."""
        return self.backbone.features(images) @ self.classifier.T

    def loss(self, batch: Batch) -> Tensor:
        """The loss of one step. The default is the cross-entropy of `logits`."""
        return self.cross_entropy(self.logits(batch.inputs), batch.labels)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean cross-entropy, with the options' label smoothing."""
        return nn.functional.cross_entropy(logits, labels, label_smoothing=self.options.smoothing)

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """The optimiser that the options name."""
        lr, decay = self.options.lr, self.options.weight_decay
        if self.options.optimizer == "adam":
            return torch.optim.Adam(parameters, lr, weight_decay=decay)
        sgd = torch.optim.SGD(parameters, lr, momentum=0.9, nesterov=True, weight_decay=decay)
        return with_muon(sgd, self, MUON_BOOST) if self.options.optimizer == "muon" else sgd

    def stages(self) -> list[Stage]:
        options = self.options
        halved = round(options.halved * options.steps) if self.backbone.any_size else 0
        feed = Batches(options.batch, options.augment, turned=options.turned, halved=halved)
        update = Update(self, self.loss, self.optimizer)
        rate = schedule(options.steps, options.halve_every)
        return [Stage("pretraining", options.steps, feed, [update], rate)]

    def embed(self, images: Tensor) -> Tensor:
        return self.backbone.features(images)

    def classify(self, task: Task) -> Tensor:
        return cosines(task.query, task.class_means())
