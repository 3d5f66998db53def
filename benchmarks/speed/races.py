"""Seconds of training until a validation accuracy, against each peer's documented training.

Both sides train the same layers and are scored on the same episodes. Scoring is not timed.
"""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.data.episodes import Shape, sample, stream
from fslbench.engine.evaluation import evaluate
from fslbench.engine.fitting import Fitter
from fslbench.methods.feeds import Episodic
from fslbench.tensors.inputs import Features, make_task

SECONDS_BETWEEN_SCORES, MOST_SECONDS = 10, 180  # for the peer


class Race(NamedTuple):
    method: str
    dataset: str
    backbone: str
    shots: int
    accuracy: float
    options: dict[str, Any]  # ours: the `fast` recipe, changed for a short run

    def fitter(self) -> Fitter:
        fitted = common.fitter(
            self.method, self.dataset, backbone=self.backbone, options=self.options
        )
        return fitted.pretrainer or fitted

    def episodes(self, fitted: Fitter) -> Any:
        part = fitted.benchmark.val.first(100)
        return part, sample(part, Shape(5, self.shots, 5), 400, stream("race"))

    def ending(self, seconds: float, accuracy: float) -> Done:
        return Done(1, f"{accuracy:.1f}%", seconds, bool(accuracy >= self.accuracy))

    def ours(self) -> Work:
        fitted = self.fitter()
        train, (part, episodes) = common.our_training(fitted, 1), self.episodes(fitted)

        def work() -> Done:
            started = time.perf_counter()
            train()
            seconds = time.perf_counter() - started
            inputs = fitted.embedder.fresh(part, episodes)
            return self.ending(seconds, evaluate(fitted.method, inputs, episodes).mean())

        return work

    def peer(self, steps: Iterator[object], score: Callable[[], float]) -> Work:
        def work() -> Done:
            seconds = accuracy = 0.0
            while accuracy < self.accuracy and seconds < MOST_SECONDS:
                started = time.perf_counter()
                while time.perf_counter() - started < SECONDS_BETWEEN_SCORES:
                    next(steps)
                seconds += time.perf_counter() - started
                accuracy = score()
            return self.ending(seconds, accuracy)

        return work


PRETRAINING = Race(
    "centroid",
    "cifar100",
    "small",
    5,
    65,
    {"pretrain_steps": 300, "pretrain_augment": 0.3, "pretrain_halved": 0.5},
)
PROTONET = Race("protonet", "cifar100", "conv4", 5, 58, {"steps": 250, "lr": 0.008, "augment": 0.3})
MAML = Race("maml", "omniglot", "maml4", 1, 90, {"steps": 350, "lr": 0.008})
pretraining, protonet, maml = PRETRAINING.ours, PROTONET.ours, MAML.ours


class Transformed(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """The training images, decoded and in memory, under EasyFSL's own training transform."""

    def __init__(self, fitted: Fitter) -> None:
        from easyfsl.datasets.default_configs import default_transform
        from torchvision.transforms import Normalize

        part, preprocessing = fitted.benchmark.train, fitted.benchmark.preprocessing
        self.images = list(map(Image.fromarray, part.store.inputs[part.rows].transpose(0, 2, 3, 1)))
        self.labels: list[int] = part.labels.tolist()
        self.transform = default_transform(preprocessing.size, training=True)
        self.transform.transforms[-1] = Normalize(preprocessing.mean, preprocessing.std)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(self.images[index]), self.labels[index]

    def get_labels(self) -> list[int]:
        return self.labels


def _sgd(model: nn.Module, rate: float, loader: Any, loss: Callable[..., Tensor]) -> Iterator[None]:
    """As in EasyFSL's two notebooks, whose rates first fall after more than 100 epochs."""
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4)
    device = next(model.parameters()).device
    for epoch in repeat(loader):
        for batch in epoch:
            model.train()
            optimizer.zero_grad()
            torch.autograd.backward(loss(*(tensor.to(device) for tensor in batch[:4])))
            optimizer.step()
            yield


def _scorer(race: Race, fitted: Fitter, network: nn.Module) -> Callable[[], float]:
    """Our head on the peer's features."""
    part, episodes = race.episodes(fitted)
    images = fitted.embedder.images(part)[np.arange(len(part))]

    @torch.no_grad()
    def score() -> float:
        features = torch.cat(list(map(network.eval(), images.split(64))))
        return float(evaluate(fitted.method, Features(features), episodes).mean())

    return score


def _training_images(fitted: Fitter, transformed: bool) -> Any:
    """Without its transform, which is harsh at 32 px, the peer gets there sooner."""
    return Transformed(fitted) if transformed else common.InMemory(fitted, fitted.benchmark.train)


def peer_pretraining(transformed: bool = True) -> Work:
    fitted = PRETRAINING.fitter()
    backbone, classes = fitted.method.backbone, len(fitted.benchmark.train.classes)
    network = common.plain_network(backbone, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = nn.Sequential(network, nn.Linear(backbone.width, classes)).to(fitted.device)
    loader = torch.utils.data.DataLoader(_training_images(fitted, transformed), 128, shuffle=True)
    steps = _sgd(model, 0.1, loader, lambda images, labels: cross_entropy(model(images), labels))
    return PRETRAINING.peer(steps, _scorer(PRETRAINING, fitted, network))


def peer_protonet(transformed: bool = True) -> Work:
    from easyfsl.methods import PrototypicalNetworks

    fitted = PROTONET.fitter()
    network = common.plain_network(fitted.method.backbone, nn.Flatten())
    model = PrototypicalNetworks(network)

    def loss(support: Tensor, labels: Tensor, query: Tensor, answers: Tensor) -> Tensor:
        model.process_support_set(support, labels)
        return cross_entropy(model(query), answers)

    loader = common.easyfsl_loader(_training_images(fitted, transformed), Shape(5, 5, 10), 500)
    return PROTONET.peer(_sgd(model, 0.01, loader, loss), _scorer(PROTONET, fitted, network))


bare_pretraining, bare_protonet = partial(peer_pretraining, False), partial(peer_protonet, False)


def peer_maml() -> Work:
    """learn2learn's Omniglot example, on our sampler. It normalises queries together."""
    import learn2learn

    fitted = MAML.fitter()
    model = learn2learn.vision.models.OmniglotCNN(5).to(fitted.device)  # the layers of `maml4`
    wrapped = learn2learn.algorithms.MAML(model, lr=0.5)
    optimizer, data = torch.optim.Adam(wrapped.parameters(), 0.003), common.training_data(fitted)

    def answers(start: Any, task: Any, index: int) -> Tensor:
        learner = start.clone()
        learner.adapt(cross_entropy(learner(task.support[index]), task.labels[index]))
        return learner(task.query[index])

    def steps() -> Iterator[None]:
        for step in range(60_000):
            (tasks,) = Episodic(5, 1, 1, tasks=32).draw(data, 0, step, 1)
            optimizer.zero_grad()
            for index, labels in enumerate(tasks.query_labels):
                torch.autograd.backward(cross_entropy(answers(wrapped, tasks, index), labels) / 32)
            optimizer.step()
            yield

    def score() -> float:
        part, episodes = MAML.episodes(fitted)
        task, start = make_task(fitted.embedder.images(part), episodes), copy.deepcopy(wrapped)
        chosen = [answers(start, task, index).argmax(1).cpu() for index in range(len(episodes))]
        return 100 * float((np.stack(chosen) == episodes.query_labels).mean())

    return MAML.peer(steps(), score)
