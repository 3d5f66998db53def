"""Small convolutional networks."""

from torch import Tensor, nn

from fslbench.backbones.base import Backbone
from fslbench.backbones.blocks import ConvBlock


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
