"""MetaGAN: the adversarial part, written once for either base learner."""

from functools import partial
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import fslbench
from fslbench_metagan.generator import ImageGenerator
from fslbench_metagan.learner import Learner, LearnerOptions
from fslbench_metagan.losses import feature_matching, judged_fake, judged_real
from fslbench_metagan.maml import Maml, MamlOptions, Network, summed_over_classes
from fslbench_metagan.relationnet import RelationNet, RelationOptions


class AdversarialOptions(LearnerOptions):
    generator: bool = True  # off gives the control: the same network, loss and optimiser
    generator_objective: Literal["feature_matching", "non_saturating"] = "feature_matching"
    generator_width: PositiveInt = 8
    generator_lr: PositiveFloat = 1e-3
    encoder_depth: PositiveInt = 1  # convolutions in each of the task encoder's three stages
    fakes: PositiveInt = 10  # in an episode
    real_weight: NonNegativeFloat = 0.3
    fake_weight: NonNegativeFloat = 0.1
    unlabelled: PositiveInt = 2  # images per class, where the protocol hides labels
    momentum: NonNegativeFloat = 0.9  # the discriminator's first Adam beta
    hold: NonNegativeInt = 0  # further steps before the first halving of the rates


class MetaGan(Learner):
    """The base learner is the discriminator: it also learns to call generated images fake."""

    options: AdversarialOptions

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
        seeds = [seed + 1 for seed in task.seeds]
        return [task, fslbench.Task(images[:, :ways], labels, images[:, ways:], ways, seeds)]

    def stages(self) -> list[fslbench.Stage]:
        options = self.options
        learner = nn.ModuleList(part for name, part in self.named_children() if name != "generator")
        betas = (options.momentum, 0.9 if options.halve_every else 0.999)
        optimizer = partial(self.adam, betas=betas)
        updates = [fslbench.Update(learner, self.discriminator_loss, optimizer, clip=options.clip)]
        if options.generator:
            adam = partial(torch.optim.Adam, lr=options.generator_lr, betas=(0.5, 0.9), fused=True)
            updates.append(fslbench.Update(self.generator, self.generator_loss, adam))
        feed = options.feed(unlabelled=options.unlabelled if options.generator else 0)
        rate = fslbench.schedule(options.steps, options.halve_every, options.hold)
        return [fslbench.Stage("adversarial", options.steps, feed, updates, rate)]

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        base = super().recipe(name, setting)
        if name != "paper":
            return base
        matching = "feature_matching" if setting.semi_supervised else "non_saturating"
        return base | {
            "steps": 60_000 if setting.characters else 100_000,
            "halve_every": 10_000,
            "hold": 0 if setting.characters else 20_000,
            "momentum": 0.5,
            "generator_objective": matching,
            "generator_width": 64,
            "encoder_depth": 3,
            "fakes": setting.ways * base["train_queries"],
            "real_weight": 1,
            "fake_weight": 1,
            "unlabelled": 5,
        }


class MetaGanRelationOptions(AdversarialOptions, RelationOptions):
    objective: Literal["cross_entropy"] = "cross_entropy"  # The scores are logits.


class MetaGanRelationNet(MetaGan, RelationNet):
    """A Relation Network that also learns to reject generated images (Zhang et al. 2018)."""

    name = "metagan-rn"
    options: MetaGanRelationOptions

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        return super().recipe(name, setting) | {"objective": "cross_entropy"}


class MetaGanMamlOptions(AdversarialOptions, MamlOptions):
    real_weight: NonNegativeFloat = 0.03
    fake_weight: NonNegativeFloat = 0.01
    inner_fakes: PositiveInt = 5  # in each episode's inner steps, also at test


class MetaGanMaml(MetaGan, Maml):
    """MAML that also adapts to reject generated images (Zhang et al. 2018)."""

    name = "metagan-maml"
    options: MetaGanMamlOptions

    def practice(self, task: fslbench.Task) -> tuple[Tensor, ...]:
        support, shares = super().practice(task)
        if self.options.generator:
            with torch.no_grad():
                support = torch.cat(
                    [support, self.generator(task, self.options.inner_fakes)], dim=1
                )
        return support, shares

    def inner_loss(self, network: Network, *practice: Tensor) -> Tensor:
        (images, shares), options = practice, self.options
        real, fake = network(images).logits.tensor_split([len(shares)])
        loss = options.real_weight * judged_real(real)
        if options.generator:
            loss = loss + options.fake_weight * judged_fake(fake)
        return summed_over_classes(real, shares) + shares.shape[1] * loss

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        base = super().recipe(name, setting)
        if name != "paper":
            return base
        base["inner_fakes"] = setting.ways * setting.shots
        if setting.characters:
            return base | {"tasks": 16 if setting.ways <= 5 else 8}
        return base | {"first_order": True, "inner_steps": 1, "test_steps": 1}
