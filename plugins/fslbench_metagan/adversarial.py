"""MetaGAN: the adversarial part, written once for either base learner."""

from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import fslbench
from fslbench_episodic.learner import Learner, LearnerOptions
from fslbench_metagan.generator import ImageGenerator
from fslbench_metagan.losses import feature_matching, judged_fake, judged_real


class AdversarialOptions(LearnerOptions):
    generator: bool = Field(True, description="False is the control: the same learner alone")
    generator_objective: Literal["feature_matching", "non_saturating"] = Field(
        "feature_matching", description="feature_matching or non_saturating"
    )
    generator_width: int = Field(8, gt=0, description="Maps in the task encoder's first stage")
    generator_lr: float = Field(1e-3, gt=0, description="The generator's learning rate")
    encoder_depth: int = Field(1, gt=0, description="Convolutions in each of the encoder's stages")
    fakes: int = Field(10, gt=0, description="Generated images in an episode")
    real_weight: float = Field(0.3, ge=0, description="On the loss for calling real images fake")
    fake_weight: float = Field(0.1, ge=0, description="On the loss for calling fakes real")
    unlabelled: int = Field(2, gt=0, description="Images a class, where the protocol hides labels")
    momentum: float = Field(0.9, ge=0, description="The discriminator's first Adam beta")
    hold: int = Field(0, ge=0, description="Further steps before the rates first halve")


def paper_recipe(setting: fslbench.Setting, learner: dict[str, Any]) -> dict[str, Any]:
    """On top of the `paper` recipe of the base learner."""
    return {
        "steps": 60_000 if setting.characters else 100_000,
        "halve_every": 10_000,
        "hold": 0 if setting.characters else 20_000,
        "momentum": 0.5,
        "generator_objective": "feature_matching" if setting.semi_supervised else "non_saturating",
        "generator_width": 64,
        "encoder_depth": 3,
        "fakes": setting.ways * learner["train_queries"],
        "real_weight": 1,
        "fake_weight": 1,
        "unlabelled": 5,
    }


class MetaGan(Learner):
    """The base learner is the discriminator: it also learns to call generated images fake."""

    options: AdversarialOptions
    search_space: ClassVar[dict[str, Any]] = {
        "real_weight": fslbench.Between(0.003, 1, log=True),
        "fake_weight": fslbench.Between(0.003, 1, log=True),
    }

    def build(self) -> None:
        super().build()
        options = self.options
        if options.generator:
            self.generator = ImageGenerator(
                self.context, options.generator_width, options.encoder_depth
            )

    def discriminator_loss(self, task: fslbench.TrainingTask) -> Tensor:
        options, queries = self.options, task.query.shape[1]
        losses = []
        for real in self._real_tasks(task):
            with torch.no_grad():
                fakes = self.generator(real, options.fakes) if options.generator else None
            logits = self.respond(real, fakes).logits
            count = real.query.shape[1]
            if real.support is task.support:
                losses.append(task.cross_entropy(logits[:, :queries]))
            losses.append(options.real_weight * judged_real(logits[:, :count]))
            if options.generator:
                losses.append(options.fake_weight * judged_fake(logits[:, count:]))
        return torch.stack(losses).sum()

    def generator_loss(self, task: fslbench.TrainingTask) -> Tensor:
        real, fakes = self._real_tasks(task)[-1], self.options.fakes
        logits, features = self.respond(real, self.generator(real, fakes))
        if self.options.generator_objective == "non_saturating":
            return judged_real(logits[:, -fakes:])
        return feature_matching(features[:, :-fakes].detach(), features[:, -fakes:])

    def _real_tasks(self, task: fslbench.TrainingTask) -> list[fslbench.Task]:
        """The task with any unlabelled images among its queries, or as a second task."""
        images, ways = task.unlabelled, task.ways
        if images is None:
            return [task]
        if task.unlabelled_classes == "same":
            query = torch.cat([task.query, images], dim=1)
            return [fslbench.Task(task.support, task.labels, query, ways, task.seeds)]
        # Only the log-sum-exp is used, so any images can stand in as the support set.
        labels = torch.arange(ways, device=images.device).expand(len(images), -1)
        return [task, fslbench.Task(images[:, :ways], labels, images[:, ways:], ways, task.seeds)]

    def optimizer(self, parameters: list[Any]) -> torch.optim.Optimizer:
        optimizer, options = super().optimizer(parameters), self.options
        for group in optimizer.param_groups:
            group["betas"] = (options.momentum, 0.9 if options.halve_every else 0.999)
        return optimizer

    def stages(self) -> list[fslbench.Stage]:
        options = self.options
        learner = nn.ModuleList(part for name, part in self.named_children() if name != "generator")
        updates = [
            fslbench.Update(learner, self.discriminator_loss, self.optimizer, clip=options.clip)
        ]
        if options.generator:
            adam = partial(torch.optim.Adam, lr=options.generator_lr, betas=(0.5, 0.9), fused=True)
            updates.append(fslbench.Update(self.generator, self.generator_loss, adam))
        feed = options.feed(unlabelled=options.unlabelled if options.generator else 0)
        rate = fslbench.schedule(options.steps, options.halve_every, options.hold)
        return [fslbench.Stage("adversarial", options.steps, feed, updates, rate)]
