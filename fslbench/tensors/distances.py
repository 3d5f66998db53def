"""Batched comparisons of features, for methods to build on."""

import torch
from torch import Tensor


def unit(features: Tensor) -> Tensor:
    """Features [..., width] scaled to length 1."""
    return torch.nn.functional.normalize(features, dim=-1)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """[..., m, width] against [..., n, width] gives [..., m, n]."""
    lengths = torch.linalg.vector_norm(first, dim=-1, keepdim=True).clamp_min(1e-12)
    return first @ unit(second).mT / lengths


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """[..., m, width] against [..., n, width] gives [..., m, n], without an [m, n, width] array."""
    rows = torch.linalg.vector_norm(first, dim=-1, keepdim=True).square()
    return rows - 2 * (first @ second.mT) + second.square().sum(-1)[..., None, :]
