"""Model-Agnostic Meta-Learning, on `torch.func`."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call, vmap

import fslbench
from fslbench_metagan.differentiation import CheapSecondOrder, Weights, plain_grad
from fslbench_metagan.learner import Learner, LearnerOptions, Response, fast_schedule
from fslbench_metagan.normalisation import normalising, use_own_norms

# One large episode keeps a CPU busy, and vmap would only add copies of its maps.
MOST_PIXELS_FOR_VMAP = 20_000
Network = Callable[[Tensor], Response]  # from images [count, ...], without an episode dimension


class MamlOptions(LearnerOptions):
    inner_lr: PositiveFloat = 0.004
    inner_steps: PositiveInt = 1
    test_steps: PositiveInt = 1
    first_order: bool = False
    outputs: PositiveInt = 20  # an episode uses the first `ways` of them
    feature_length: NonNegativeFloat = 80.0  # features are scaled to this length, unless it is 0
    # A factor on the head's first weights and on their outer rate. Classes come in any order, so
    # what the head learns between episodes is mostly noise, which long features magnify.
    head_scale: PositiveFloat = 0.025
    train_queries: PositiveInt = 2
    clip: PositiveFloat | None = 1.0


class Classifier(nn.Module):
    def __init__(self, backbone: fslbench.Backbone, options: MamlOptions) -> None:
        super().__init__()
        self.backbone, self.length = backbone, options.feature_length
        self.head = nn.Linear(backbone.width, options.outputs)
        nn.init.normal_(self.head.weight, std=0.01 * options.head_scale)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor, ways: int) -> Response:
        features = self.backbone(images)
        if self.length:
            features = self.length * fslbench.unit(features)
        return Response(self.head(features)[:, :ways], features)


class Maml(Learner):
    """Learns weights from which a few gradient steps fit a new task (Finn et al. 2017)."""

    name = "maml"
    options: MamlOptions
    default_backbone = {"smoke": "strided4", "fast": "signed4", "paper": "maml4"}
    embed = fslbench.Method.embed  # Every episode adapts the backbone, so tasks hold images.

    def build(self) -> None:
        super().build()
        use_own_norms(self.backbone)
        self.backbone.mixed_precision = False  # Small inner steps would vanish in bfloat16.
        self.network = Classifier(self.backbone, self.options)
        self.episodes_at_once = 8

    def parameter_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        head, rate = self.network.head.weight, self.options.lr * self.options.head_scale
        others = [parameter for parameter in parameters if parameter is not head]
        return [{"params": others}, {"params": [head], "lr": rate}]

    def classify(self, task: fslbench.Task) -> Tensor:
        return self.respond(task).logits

    def respond(self, task: fslbench.Task, fakes: Tensor | None = None) -> Response:
        if task.ways > self.options.outputs:
            raise fslbench.UserError(
                f"This {self.name} has {self.options.outputs} outputs, too few for {task.ways} "
                f"classes. Train one with --set outputs={task.ways}."
            )
        with ExitStack() as stack:
            if self.transductive:
                stack.enter_context(normalising(self, "batch"))
            else:
                # Inner steps and queries all use one set of statistics: in training those of
                # the step's support images, and at test their running average.
                stack.enter_context(normalising(self, "record"))
                self.backbone(task.support.flatten(0, 1)[: None if self.training else 1])
                stack.enter_context(normalising(self, "replay"))
            images = task.query if fakes is None else torch.cat([task.query, fakes], dim=1)
            return self.adapt_and_answer(task, images)

    def adapt_and_answer(self, task: fslbench.Task, images: Tensor) -> Response:
        """Adapt to each episode's support set, and then answer its images."""
        options = self.options

        def network(weights: Weights) -> Network:
            return lambda inputs: functional_call(self.network, weights, (inputs, task.ways))

        def episode(grad: Callable[..., Any], images: Tensor, *practice: Tensor) -> Response:
            weights: Weights = dict(self.network.named_parameters())
            for _ in range(self.step_count):
                with torch.set_grad_enabled(torch.is_grad_enabled() and not options.first_order):
                    slopes = grad(lambda at: self.inner_loss(network(at), *practice))(weights)
                weights = {
                    name: torch.sub(weight, slopes[name], alpha=options.inner_lr)
                    for name, weight in weights.items()
                }
            return network(weights)(images)

        inputs = (images, *self.practice(task))
        large = task.support[0, :, 0].numel() > MOST_PIXELS_FOR_VMAP
        if images.is_cpu and (large or len(images) == 1):
            with CheapSecondOrder():
                answers = list(map(partial(episode, plain_grad), *inputs))
            return Response(*map(torch.stack, zip(*answers, strict=True)))
        return vmap(partial(episode, torch.func.grad))(*inputs)

    @property
    def step_count(self) -> int:
        return self.options.inner_steps if self.training else self.options.test_steps

    def practice(self, task: fslbench.Task) -> tuple[Tensor, ...]:
        """What `inner_loss` takes after the network, each with an episode dimension."""
        return task.support, task.class_shares().mT

    def inner_loss(self, network: Network, *practice: Tensor) -> Tensor:
        support, shares = practice
        return summed_over_classes(network(support).logits, shares)

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        if name == "paper":
            return _paper_recipe(setting)
        if name == "smoke":
            return super().recipe(name, setting) | {"outputs": max(20, setting.ways)}
        ways = max(20, setting.ways)
        rates = {} if setting.characters else {"lr": 2e-3, "inner_lr": 0.002}
        return fast_schedule(setting, augment=0) | {"train_ways": ways, "outputs": ways} | rates


def summed_over_classes(logits: Tensor, shares: Tensor) -> Tensor:
    """The sum of each class's mean cross-entropy: N times the mean, as in the original code."""
    return -(shares * logits.log_softmax(1)).sum()


def _paper_recipe(setting: fslbench.Setting) -> dict[str, Any]:
    if not setting.characters:
        tasks, inner_lr, inner_steps, test_steps = 4, 0.01, 5, 10
    elif setting.ways <= 5:
        tasks, inner_lr, inner_steps, test_steps = 32, 0.4, 1, 3
    else:
        tasks, inner_lr, inner_steps, test_steps = 16, 0.1, 5, 5
    return {
        "steps": 60_000,
        "lr": 1e-3,
        "halve_every": 60_000,  # a constant rate
        "clip": None,
        "tasks": tasks,
        "inner_lr": inner_lr,
        "inner_steps": inner_steps,
        "test_steps": test_steps,
        "outputs": setting.ways,
        "train_ways": setting.ways,
        "train_shots": setting.shots,
        "train_queries": setting.shots if setting.characters else 15,
        "feature_length": 0,
        "head_scale": 1,
        "batch_statistics": True,
    }
