"""Batch normalisation whose statistics can be taken from one batch and applied to another.

Fakes must be normalised with the real batch's statistics. Given their own, or the running ones,
they are told apart by their normalisation alone, and accuracy falls by up to 40 points.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

Mode = Literal["plain", "record", "replay", "batch"]


class Norm(nn.BatchNorm2d):
    """Modes: `plain` is BatchNorm2d. `record` also keeps the statistics that it used, and
    `replay` uses those. `batch` uses each batch's own even at test, which is transductive.
    """

    mode: Mode = "plain"
    statistics: tuple[Tensor, Tensor] | None = None  # the mean and the variance

    def forward(self, maps: Tensor) -> Tensor:
        if self.mode == "plain":
            return super().forward(maps)
        # Written out, because `batch_norm` under vmap gives inexact second derivatives.
        if self.mode == "record":
            self.statistics = self._usual_statistics(maps)
        mean, variance = _moments(maps) if self.mode == "batch" else self.statistics or ()
        scale = self.weight * torch.rsqrt(variance + self.eps)
        shift = self.bias - mean * scale
        return torch.addcmul(shift.to(maps)[:, None, None], maps, scale.to(maps)[:, None, None])

    def _usual_statistics(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """The statistics that BatchNorm2d would use, updating the running ones as it would."""
        assert self.running_mean is not None and self.running_var is not None
        if not self.training:
            return self.running_mean, self.running_var
        mean, variance = _moments(maps.to(self.running_mean.dtype))
        self.running_mean.lerp_(mean.detach(), self.momentum or 0)
        self.running_var.lerp_(variance.detach(), self.momentum or 0)
        return mean, variance


def _moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    values = maps.permute(0, 2, 3, 1)
    mean = values.mean((0, 1, 2))
    return mean, (values - mean).square().mean((0, 1, 2))


def use_own_norms(module: nn.Module) -> None:
    for name, child in module.named_children():
        if type(child) is nn.BatchNorm2d:
            setattr(module, name, Norm(child.num_features, child.eps, child.momentum))
        use_own_norms(child)


@contextmanager
def normalising(module: nn.Module, mode: Mode) -> Iterator[None]:
    """Switch every norm's mode for a while. `replay` must be nested in `record`."""
    norms = [(norm, norm.mode) for norm in module.modules() if isinstance(norm, Norm)]
    for norm, _ in norms:
        norm.mode = mode
    try:
        yield
    finally:
        for norm, before in norms:
            norm.mode = before
            if mode == "record":
                norm.statistics = None  # They hold on to a whole graph.
