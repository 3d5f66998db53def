"""Learning rates, as the authors of the vision-language methods set them."""

import math
from collections.abc import Iterator

import torch

WARM_UP_RATE = 1e-5


def cosine(step: int, steps: int) -> float:
    """A factor that falls from 1 to 0."""
    return (1 + math.cos(math.pi * step / steps)) / 2


def dassl_epochs(optimizer: torch.optim.Optimizer, epochs: int) -> Iterator[int]:
    """Sets each epoch's rate as the Dassl library does: one of warm-up, and then a cosine."""
    (group,) = optimizer.param_groups
    rate = group["lr"]
    for number in range(epochs):
        group["lr"] = rate * cosine(number - 1, epochs) if number else WARM_UP_RATE
        yield number
