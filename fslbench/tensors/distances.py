"""Batched comparisons of features, for methods to build on."""

import torch
from torch import Tensor

ROWS_AT_ONCE = 256  # of the distances between queries, which may be 50,000 × 50,000


def unit(features: Tensor) -> Tensor:
    """Features [..., width] scaled to length 1."""
    return torch.nn.functional.normalize(features, dim=-1)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """The cosines [..., m, n] between features [..., m, width] and [..., n, width]."""
    lengths = torch.linalg.vector_norm(first, dim=-1, keepdim=True).clamp_min(1e-12)
    return first @ unit(second).mT / lengths


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """The squared distances [..., m, n] between features [..., m, width] and [..., n, width]."""
    rows = torch.linalg.vector_norm(first, dim=-1, keepdim=True).square()
    return rows - 2 * (first @ second.mT) + second.square().sum(-1)[..., None, :]


def nearest_neighbours(first: Tensor, second: Tensor, count: int) -> Tensor:
    """For each of `first` [..., m, width], the indices [..., m, count] of its nearest in `second`.

    Where `second` is `first`, a point is not its own neighbour.
    """
    count, found = min(count, second.shape[-2] - (first is second)), []
    for start in range(0, first.shape[-2], ROWS_AT_ONCE):
        distances = squared_distances(first[..., start : start + ROWS_AT_ONCE, :], second)
        if first is second:
            distances.diagonal(start, dim1=-2, dim2=-1).fill_(torch.inf)
        found.append(distances.topk(count, largest=False).indices)
    return torch.cat(found, dim=-2)
