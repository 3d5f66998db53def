"""Small convolutional networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fslbench.backbones.base import Backbone


class ConvBlock(nn.Module):
    """Convolution, batch normalisation, optional max pooling, ReLU.

    Pooling comes before the ReLU, and the convolution has no bias: the same function as the
    usual order, with less work.
    """

    def __init__(
        self, inputs: int, outputs: int, pool: bool = False, stride: int = 1, kernel: int = 3
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.pooled = pool

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training and type(self.norm) is nn.BatchNorm2d:
            maps = self._folded(maps, self.norm)
        else:
            maps = self.norm(self.conv(maps))
        return (functional.max_pool2d(maps, 2) if self.pooled else maps).relu_()

    def _folded(self, maps: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        """Fixed statistics fold into the convolution, which saves a pass over the maps."""
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        # Scaling a clone keeps the channels-last strides, even with one input channel.
        weight = self.conv.weight.clone().mul_(scale[:, None, None, None])
        bias = norm.bias - norm.running_mean * scale
        return functional.conv2d(maps, weight, bias, self.conv.stride, self.conv.padding)


class ResidualBlock(ConvBlock):
    def __init__(self, width: int) -> None:
        super().__init__(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class Conv4(Backbone):
    """Four pooled blocks of 64 maps, flattened (Vinyals et al. 2016)."""

    name = "conv4"

    def build(self, channels: int, size: int) -> nn.Module:
        return nn.Sequential(
            *(ConvBlock(inputs, 64, pool=True) for inputs in (channels, 64, 64, 64))
        )

    def pool(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Small(Backbone):
    """Seven layers and 512 features, sized for pretraining on a CPU in minutes."""

    name = "small"

    def build(self, channels: int, size: int) -> nn.Module:
        return nn.Sequential(
            ConvBlock(channels, 32, pool=True, stride=2 if size > 48 else 1),
            ConvBlock(32, 64, pool=True),
            ResidualBlock(64),
            ConvBlock(64, 128, pool=True),
            ResidualBlock(128),
            ConvBlock(128, 256),
            ConvBlock(256, 512, kernel=1),
        )
