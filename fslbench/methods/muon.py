"""Muon (Jordan et al. 2024): momentum, made orthogonal before each step.

torch's own Muon takes only matrices, and computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fslbench.backbones.blocks import FEW_CHANNELS
from fslbench.tensors.graphs import Backward, replayed

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 3
MOMENTUM = 0.6
NORMS = (nn.BatchNorm2d, nn.GroupNorm)


def with_muon(optimizer: Optimizer, module: nn.Module, boost: float) -> Optimizer:
    """Let Muon train a module's hidden convolutions, and the optimiser all its other parameters.

    A step changes a weight by `boost` times the learning rate, as a share of the weight's length.
    That length stays as it was, so these weights need no decay.
    """
    hidden = set(_normalised_weights(module))

    @cache
    def mover(weight: Tensor) -> Backward:
        """A GPU replays the many small kernels of a weight's step as one."""
        return replayed(partial(_move, weight, optimizer), [], weight.device)

    @torch.no_grad()
    def step(*_: Any) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight in hidden and weight.grad is not None:
                    mover(weight)(_Push(weight.grad, weight.new_full((), boost * group["lr"])))
                    weight.grad = None  # So the optimiser itself passes it over.

    optimizer.register_step_pre_hook(step)
    return optimizer


@dataclass
class _Push:
    grad: Tensor
    rate: Tensor  # a share of the weight's length


def _move(weight: Tensor, optimizer: Optimizer, push: _Push) -> Tensor:
    """One step of one weight, in place. Returns the step's size."""
    state = optimizer.state[weight]
    if not state:  # Adam loads no state that lacks a step.
        state.update(velocity=torch.zeros_like(weight), step=torch.zeros(()))
    velocity = state["velocity"].mul_(MOMENTUM).add_(push.grad)
    nesterov = push.grad.add(velocity, alpha=MOMENTUM).permute(0, 2, 3, 1)
    direction = orthogonalised(nesterov.flatten(1)).reshape(nesterov.shape)
    length = weight.norm()
    size = push.rate * length / direction.norm().clamp_min(1e-12)
    weight.addcmul_(direction.permute(0, 3, 1, 2), size, value=-1)
    weight.mul_(length / weight.norm())
    return size


def _normalised_weights(module: nn.Module) -> Iterator[Tensor]:
    """Of the convolutions that a normalisation follows, which makes their length irrelevant."""
    waiting: list[Tensor] = []
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            # Not the first layer, nor a weight of zeros, which has no length to keep.
            if layer.weight.shape[1] > FEW_CHANNELS and layer.weight.any():
                waiting.append(layer.weight)
        elif not any(True for _ in layer.children()):
            yield from waiting if isinstance(layer, NORMS) else ()
            waiting = []


def orthogonalised(matrix: Tensor) -> Tensor:
    """About U Vᵀ of the singular value decomposition U S Vᵀ, by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp_min(1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
