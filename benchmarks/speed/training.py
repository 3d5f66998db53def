"""Episodic training of ProtoNet with Conv4, from the same weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.engine.fitting import Fitter

STEPS = 10 * common.MORE_STEPS
PHOTOS = {"train_ways": 5, "train_shots": 5, "train_queries": 15}
CHARACTERS = {"train_ways": 60, "train_shots": 1, "train_queries": 5}


def _untrained(dataset: str, shape: dict[str, int]) -> tuple[Fitter, int]:
    """With the number of images in a step."""
    fitted = common.fitter("protonet", dataset, recipe="paper", options=shape | {"steps": STEPS})
    return fitted, shape["train_ways"] * (shape["train_shots"] + shape["train_queries"])


def _train(network: nn.Module, losses: Iterable[Tensor]) -> str:
    optimizer, total = torch.optim.Adam(network.parameters(), 1e-3), 0.0
    for loss in losses:
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        total += loss.item()
    return f"loss {total / STEPS:.2f}"


def photos() -> Work:
    return common.our_training(*_untrained("mini-imagenet", PHOTOS))


def characters() -> Work:
    return common.our_training(*_untrained("omniglot", CHARACTERS))


def peer_photos() -> Work:
    from easyfsl.methods import PrototypicalNetworks

    fitted, images = _untrained("mini-imagenet", PHOTOS)
    dataset = common.InMemory(fitted, fitted.benchmark.train.first(100))
    loader = common.easyfsl_loader(dataset, fitted.stages[0].feed, STEPS)

    def work() -> Done:
        model = PrototypicalNetworks(common.plain_network(fitted.method.backbone, nn.Flatten()))

        def loss(episode: Any) -> Tensor:
            support, labels, query, answers = (part.to(fitted.device) for part in episode[:4])
            model.process_support_set(support, labels)
            # EasyFSL gives the distance. The paper, and so our loss, uses its square.
            return nn.functional.cross_entropy(-model(query).square(), answers)

        return Done(STEPS * images, _train(model, map(loss, loader)))

    return work


def peer_characters() -> Work:
    fitted, images = _untrained("omniglot", CHARACTERS)
    tasks = list(fitted.stages[0].feed.draw(common.training_data(fitted), 0, 0, STEPS))

    def work() -> Done:
        network = common.plain_network(fitted.method.backbone, nn.Flatten())

        def loss(task: Any) -> Tensor:
            features = network(torch.cat([task.support[0], task.query[0]]))
            support, query = features.tensor_split([task.ways])
            logits = -torch.cdist(query, support).square()
            return nn.functional.cross_entropy(logits, task.query_labels[0])

        return Done(STEPS * images, _train(network, map(loss, tasks)))

    return work
