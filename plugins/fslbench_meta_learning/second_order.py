"""Convolution, pooling and batch normalisation whose second derivatives are cheap on a CPU.

They are torch's functions, with torch's values. But torch differentiates their gradients through
maps used as kernels, copies out of the channels-last layout, and scores of elementwise passes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

IMAGES, WEIGHT, OUTPUT = range(3)
Pair = tuple[int, int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Tensor:
    geometry = (stride, padding, dilation, groups)
    if not all(isinstance(pair, tuple) for pair in geometry[:3]):  # such as padding="same"
        return functional.conv2d(input, weight, bias, *geometry)
    maps = _Convolution.derivative(OUTPUT, geometry, input, weight, input)
    return maps if bias is None else maps.add_(bias[:, None, None])


def max_pool2d(maps: Tensor, *window: Any, **options: Any) -> Tensor:
    return _Pooling.apply(
        maps, lambda: functional.max_pool2d_with_indices(maps, *window, **options)
    )


def batch_norm(maps: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return _BatchNorm.apply(maps, weight, bias, eps)


class _Convolution(torch.autograd.Function):
    """sum(output * conv(images, weight)) is linear in each of its three factors.

    This is its derivative in one of them, of which only the shape is used. The convolution and its
    derivatives of every order are all of that form.
    """

    @classmethod
    def derivative(cls, wanted: int, geometry: Any, *factors: Tensor) -> Tensor:
        given = (x.detach() if index == wanted else x for index, x in enumerate(factors))
        return cls.apply(wanted, geometry, *given)

    @staticmethod
    def forward(ctx: Any, wanted: int, geometry: Any, *factors: Tensor) -> Tensor:
        ctx.wanted, ctx.geometry = wanted, geometry
        ctx.save_for_backward(*factors)
        images, weight, output = factors
        if wanted == OUTPUT:
            return functional.conv2d(images, weight, None, *geometry)
        *spacing, groups = geometry
        mask = [wanted == IMAGES, wanted == WEIGHT, False]
        return torch.ops.aten.convolution_backward(
            output, images, weight, None, *spacing, False, [0, 0], groups, mask
        )[wanted]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factors = list(ctx.saved_tensors)
        factors[ctx.wanted] = grad
        grads = (
            _Convolution.derivative(index, ctx.geometry, *factors) if needed else None
            for index, needed in enumerate(ctx.needs_input_grad[2:])
        )
        return None, None, *grads


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, pool: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
        (pooled, ctx.places), ctx.shape = pool(), maps.shape
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        count, channels, height, width = ctx.shape
        spread = grad.new_zeros(count, height * width, channels)
        spread.scatter_add_(1, ctx.places.flatten(2).mT, grad.flatten(2).mT)
        return spread.view(count, height, width, channels).permute(0, 3, 1, 2), None


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        ctx.save_for_backward(maps, weight)
        result, *ctx.moments = torch.native_batch_norm(maps, weight, bias, None, None, True, 0, eps)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *_BatchNormGrads.apply(grad, *ctx.saved_tensors, ctx.moments), None


class _BatchNormGrads(torch.autograd.Function):
    """The maps' gradient is weight * P(grad), where P is symmetric and depends on the maps."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, maps: Tensor, weight: Tensor, moments: Any) -> Any:
        ctx.moments = moments
        projected, in_weight, in_bias = _grads(grad, maps, torch.ones_like(weight), moments)
        ctx.save_for_backward(maps, weight, projected, in_weight)
        return projected * weight[:, None, None], in_weight, in_bias

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, on_maps: Tensor, on_weight: Tensor, on_bias: Tensor) -> Any:
        (maps, weight, projected, along), (mean, inverse_std) = ctx.saved_tensors, ctx.moments
        pulled, pull_along, _ = _grads(on_maps, maps, weight, ctx.moments)
        in_weight = (on_maps * projected).sum((0, 2, 3))
        factor = -inverse_std * len(weight) / maps.numel()
        spread = partial(torch.reshape, shape=(-1, 1, 1))
        standard = (maps - spread(mean)).mul_(spread(inverse_std))
        in_maps = standard * spread(factor * weight * in_weight)
        in_maps.addcmul_(projected, spread(on_weight + factor * weight * pull_along))
        in_maps.addcmul_(pulled, spread(factor * along))
        in_grad = pulled.addcmul_(standard, spread(on_weight)).add_(spread(on_bias))
        return in_grad, in_maps, in_weight, None


def _grads(grad: Tensor, maps: Tensor, weight: Tensor, moments: Any) -> Any:
    """Batch normalisation's gradients in its maps, weight and bias."""
    return torch.ops.aten.native_batch_norm_backward(
        grad, maps, weight, None, None, *moments, True, 0, [True] * 3
    )
