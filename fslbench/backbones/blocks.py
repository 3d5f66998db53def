"""The convolution block of the four-layer networks, arranged to touch large maps seldom."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslbench.backbones import winograd

Moments = tuple[Tensor, Tensor]  # each channel's mean and variance
FEW_CHANNELS = 3
LARGEST_UNSTRIDED_IMAGE = 48


class Norm(nn.BatchNorm2d):
    """Batch normalisation that can also be had as a scale and a shift for each channel."""

    @property
    def measures(self) -> bool:
        """Whether it needs the statistics of the batch at hand."""
        return self.training

    def moments(self, measure: Callable[[], Moments]) -> Moments:
        assert self.running_mean is not None and self.running_var is not None
        if not self.training:
            return self.running_mean, self.running_var
        mean, variance = measure()
        self.running_mean.lerp_(mean.detach(), self.momentum or 0)
        self.running_var.lerp_(variance.detach(), self.momentum or 0)
        return mean, variance

    def scale_and_shift(self, measure: Callable[[], Moments]) -> tuple[Tensor, Tensor]:
        mean, variance = self.moments(measure)
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return scale, self.bias - mean * scale


class ConvBlock(nn.Module):
    """Convolution, batch normalisation, optional max pooling, ReLU.

    It is the usual function with less work. Pooling comes before the ReLU, the convolution has no
    bias, and wherever the statistics are known beforehand they are folded into its weights.
    """

    def __init__(
        self, inputs: int, outputs: int, pool: bool = False, stride: int = 1, kernel: int = 3
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = Norm(outputs)
        self.pooled = pool

    @classmethod
    def stem(cls, channels: int, outputs: int, size: int) -> ConvBlock:
        """A pooled first block, which also strides over large images to spare the CPU."""
        return cls(channels, outputs, pool=True, stride=2 if size > LARGEST_UNSTRIDED_IMAGE else 1)

    def forward(self, maps: Tensor) -> Tensor:
        conv = self.conv
        if self.norm.measures and (conv.in_channels > FEW_CHANNELS or not maps.is_cpu):
            quick = self.training and winograd.pays(conv, maps)
            maps = self.norm(winograd.convolve(maps, conv.weight) if quick else conv(maps))
        else:
            scale, shift = self.norm.scale_and_shift(partial(self._output_moments, maps))
            weight = _channels_last(conv.weight * scale[:, None, None, None])
            maps = functional.conv2d(maps, weight, shift, conv.stride, conv.padding)
        return self.activated(functional.max_pool2d(maps, 2) if self.pooled else maps)

    def activated(self, maps: Tensor) -> Tensor:
        return maps.relu_()

    def _output_moments(self, images: Tensor) -> Moments:
        """The convolution is linear, so its moments follow from those of its few inputs.

        That spares a CPU passes over the largest maps. A GPU would only get more kernels.
        """
        conv = self.conv
        with torch.autocast(images.device.type, enabled=False):
            side, step = conv.kernel_size[0], conv.stride[0]
            padded = functional.pad(images, [int(conv.padding[0])] * 4)
            windows = padded.unfold(2, side, step).unfold(3, side, step)
            patches = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
            centre = patches.mean((0, 2))
            products = (patches @ patches.mT).mean(0) / patches.shape[2]
            weight = conv.weight.flatten(1)
            variance = (weight @ (products - centre.outer(centre)) * weight).sum(1)
            return weight @ centre, variance.clamp_min(0)


def _channels_last(weight: Tensor) -> Tensor:
    """Strides that make the output channels-last, even with one input channel or under vmap."""
    outputs, inputs, height, width = weight.shape
    flat = weight.permute(0, 2, 3, 1).reshape(-1)
    return flat.view(outputs, height, width, inputs).permute(0, 3, 1, 2)
