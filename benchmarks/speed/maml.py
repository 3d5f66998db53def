"""Second-order MAML with batch statistics, from the same weights and on the same tasks."""

import copy
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.engine.fitting import Fitter

STEPS = 5 * common.MORE_STEPS
SETTINGS = {
    "omniglot": {"tasks": 32, "inner_steps": 1, "train_shots": 1, "train_queries": 1},
    "cifar100": {"tasks": 4, "inner_steps": 5, "train_shots": 5, "train_queries": 5},
}


def _untrained(dataset: str) -> Fitter:
    options = SETTINGS[dataset] | {"steps": STEPS}
    return common.fitter("maml", dataset, recipe="paper", options=options)


def _peer(dataset: str, *pooling: nn.Module) -> Work:
    import learn2learn

    fitted = _untrained(dataset)
    method: Any = fitted.method
    batches: Any = list(fitted.stages[0].feed.draw(common.training_data(fitted), 0, 0, STEPS))
    options = method.options

    def work() -> Done:
        head = copy.deepcopy(method.network.head)
        network = common.plain_network(method.backbone, *pooling, nn.Flatten(), head)
        maml = learn2learn.algorithms.MAML(network, options.train_ways * options.inner_lr)
        optimizer, total = torch.optim.Adam(maml.parameters(), options.lr), 0.0
        for tasks in batches:
            optimizer.zero_grad()
            for index in range(options.tasks):
                learner = maml.clone()
                for _ in range(options.inner_steps):
                    learner.adapt(cross_entropy(learner(tasks.support[index]), tasks.labels[index]))
                loss = cross_entropy(learner(tasks.query[index]), tasks.query_labels[index])
                torch.autograd.backward(loss / options.tasks)
                total += loss.item()
            optimizer.step()
        return Done(STEPS * options.tasks, f"loss {total / (STEPS * options.tasks):.2f}")

    return work


def characters() -> Work:
    return common.our_training(_untrained("omniglot"), SETTINGS["omniglot"]["tasks"])


def photos() -> Work:
    return common.our_training(_untrained("cifar100"), SETTINGS["cifar100"]["tasks"])


def peer_characters() -> Work:
    return _peer("omniglot", nn.AdaptiveAvgPool2d(1))


def peer_photos() -> Work:
    return _peer("cifar100")
