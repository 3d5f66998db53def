"""Gradients of the fine-tuned heads in closed form. tests/test_heads.py holds them to autograd's.

Logits are [episodes, ways, count] here: a softmax over a short last dimension is slow.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import fslbench

Grad = Callable[[Tensor], Tensor]  # from values to the loss's gradient in them


def grad_function(method: Any, task: fslbench.Task) -> Grad:
    """The gradient of a `FineTune`'s loss in its weights: in closed form if that is known."""
    own = type(method)
    deriver = next(base for base in own.__mro__ if "quick_grad" in vars(base))
    if all(getattr(own, part) is getattr(deriver, part) for part in deriver.derived_from):  # type: ignore[attr-defined]
        return method.quick_grad(task)
    return by_autograd(method, task)


def by_autograd(method: Any, task: fslbench.Task) -> Grad:
    @torch.enable_grad()
    def grad(weights: Tensor) -> Tensor:
        weights = weights.detach().requires_grad_()
        losses = method.loss(weights, task)
        if losses.shape != weights.shape[:1]:  # A mean would make a step depend on the batch.
            raise fslbench.UserError(f"{method.name}'s loss must return one value an episode.")
        return torch.autograd.grad(losses.sum(), weights)[0].contiguous()

    return grad


def cross_entropy_grad(task: fslbench.Task) -> Grad:
    """Of `Task.support_cross_entropy`, in the logits."""
    targets, shares = task.one_hot().mT.contiguous(), task.class_shares().mean(1, keepdim=True)
    return lambda logits: (logits.softmax(1) - targets) * shares


def cosine_cross_entropy_grad(task: fslbench.Task, temperature: float) -> Grad:
    """Of `FineTune.loss` in the weights, for features of length 1."""
    logits_grad, points = cross_entropy_grad(task), task.support

    def grad(weights: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(weights, dim=2, keepdim=True).clamp_min(1e-12)
        scale = temperature / lengths
        logits = torch.bmm(points, weights.mT).mT.contiguous() * scale
        grads = logits_grad(logits)
        radial = (grads * logits).sum(2, keepdim=True) / lengths.square()
        return torch.bmm(grads * scale, points).addcmul_(weights, radial, value=-1)

    return grad
