"""D²GAN."""

from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import fslbench
from fslbench_d2gan import losses
from fslbench_d2gan.networks import Critic, Generator
from fslbench_d2gan.synthesis import Synthesis, SynthesisOptions, examples_in_turn

FAKES_IN_VALIDATION = 20


class D2GanOptions(SynthesisOptions, fslbench.EpisodicOptions):
    cr: bool = True  # the classification regulariser
    ar: bool = True  # the anti-collapse regulariser
    alpha: NonNegativeFloat = 10.0  # the weight of CR
    beta: NonNegativeFloat = 0.1  # the weight of AR
    scale: PositiveFloat = 10.0  # on the cosines in CR
    gradient_penalty: NonNegativeFloat = 10.0
    residual: bool = True  # add the generator's output to the prototype
    # The paper's critic sees the noise, and its "real" is the prototype itself. One that sees
    # the prototype is shown other images of the class.
    critic: Literal["noise", "prototype"] = "prototype"
    critic_steps: PositiveInt = 1
    hidden: PositiveInt = 256
    noise: int | None = Field(default=64, ge=2)  # None: as wide as the features
    rescale: bool = True  # bring the features to one size, whichever backbone made them
    # Move each fake by a real example's offset from its prototype. Otherwise the fakes drown out
    # what several shots say about their class's spread.
    keep_scatter: bool = True
    momentum: float = Field(default=0.5, ge=0, lt=1)  # Adam's first beta
    steps: int = Field(default=600, ge=0)
    lr: PositiveFloat = 4e-4
    train_ways: PositiveInt = 20
    train_queries: PositiveInt = 4
    tasks: PositiveInt = 2


class D2Gan(Synthesis):
    """A conditional GAN makes diverse, discriminative features for `logreg` (Li et al. 2020)."""

    name = "d2gan"
    options: D2GanOptions
    test_options = ("fakes", "keep_scatter")

    def build(self) -> None:
        options, width = self.options, self.backbone.width
        noise = options.noise or width
        self.generator = Generator(width, noise, options.hidden, options.residual)
        self.critic = Critic(width, noise if options.critic == "noise" else width, options.hidden)

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        super().observe_base(features, labels)
        self.rectified = (features >= 0).all().cpu()  # Signed features get no final ReLU.
        size = features.square().mean().sqrt().clamp_min(1e-12)
        self.size = size if self.options.rescale else torch.ones_like(size)

    def synthesise(self, task: fslbench.Task, count: int) -> Tensor:
        # The classes share their noise, which spares most of the first layer's work.
        noise = task.randn(1, count, self.generator.noise)
        prototypes = task.class_means()[:, :, None]
        fakes = self.generator(prototypes / self.size, noise, bool(self.rectified)).mul_(self.size)
        if self.options.keep_scatter and task.support.shape[1] > task.ways:
            fakes += task.support[examples_in_turn(task, count)[:2]].sub_(prototypes)
        return fakes

    def critic_loss(self, task: fslbench.TrainingTask) -> Tensor:
        task = task.map(lambda features: features / self.size)
        with torch.no_grad():
            fakes, noise, prototypes = self._two_fakes(task)
        real = prototypes.expand_as(fakes)
        if self.options.critic == "prototype":
            real = _one_query_of_each_class(task).expand_as(fakes)
        critic = partial(self.critic, condition=self._condition(noise, prototypes))
        mix = torch.rand_like(fakes[..., :1])
        return len(fakes) * losses.critic_loss(
            critic, real, fakes, mix, self.options.gradient_penalty
        )

    def generator_loss(self, task: fslbench.TrainingTask) -> Tensor:
        options, task = self.options, task.map(lambda features: features / self.size)
        fakes, noise, prototypes = self._two_fakes(task)
        loss = -len(fakes) * self.critic(fakes, self._condition(noise, prototypes)).mean()
        query, labels = task.query, task.query_labels
        for fake in fakes if options.cr else ():
            cr = losses.classification_regulariser(fake, query, labels, options.scale)
            loss = loss + options.alpha * cr
        if options.ar:
            loss = loss + options.beta * losses.anti_collapse_regulariser(fakes, noise)
        return loss

    def _two_fakes(self, task: fslbench.Task) -> tuple[Tensor, Tensor, Tensor]:
        """Fakes and their noise, [2, episodes, ways, ...], and the prototypes."""
        prototypes = task.class_means()
        noise = torch.randn(
            2, *prototypes.shape[:2], self.generator.noise, device=prototypes.device
        )
        return self.generator(prototypes, noise, bool(self.rectified)), noise, prototypes

    def _condition(self, noise: Tensor, prototypes: Tensor) -> Tensor:
        return noise if self.options.critic == "noise" else prototypes

    def stages(self) -> list[fslbench.Stage]:
        options = self.options
        adam = partial(torch.optim.Adam, lr=options.lr, betas=(options.momentum, 0.999), fused=True)
        updates = [
            fslbench.Update(
                self.critic, self.critic_loss, adam, options.critic_steps, options.clip
            ),
            fslbench.Update(self.generator, self.generator_loss, adam, clip=options.clip),
        ]
        gan = fslbench.Stage(
            "gan",
            options.steps,
            options.feed(),
            updates,
            fslbench.schedule(options.steps, options.halve_every),
            on_features=True,
            classify=partial(self.classify_with, fakes=FAKES_IN_VALIDATION),
        )
        return [*super().stages(), gan]

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        second_stage: dict[str, dict[str, Any]] = {
            "smoke": {"steps": 10, "hidden": 64, "fakes": 10},
            "fast": {},
            "paper": PAPER | {"train_shots": setting.shots},
        }
        return super().recipe(name, setting) | second_stage[name]

    @classmethod
    def fit_recipe(cls, options: D2GanOptions, setting: fslbench.Setting) -> dict[str, Any]:
        return options.capped(setting)


# Section 4.1: 100 epochs of 600 tasks. Each updates the critic, and every fifth the generator.
PAPER = {
    "steps": 12_000,
    "tasks": 1,
    "train_ways": 5,
    "train_queries": 15,
    "critic_steps": 5,
    "lr": 1e-5,
    "halve_every": 2400,
    "momentum": 0.9,
    "alpha": 1,
    "beta": 1,
    "scale": 1,
    "residual": False,
    "critic": "noise",
    "hidden": 1024,
    "noise": None,
    "rescale": False,
    "keep_scatter": False,
}


def _one_query_of_each_class(task: fslbench.TrainingTask) -> Tensor:
    """[episodes, ways, width]. Queries come shuffled, so the first of a class is a random one."""
    first = torch.nn.functional.one_hot(task.query_labels, task.ways).argmax(1)
    return task.query.take_along_dim(first[..., None], dim=1)
