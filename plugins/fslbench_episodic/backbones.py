"""The four-block networks of MAML and Relation Networks."""

from itertools import pairwise

from torch import Tensor, nn

import fslbench
from fslbench import ConvBlock

LARGEST_CHARACTER = 28


class Maml4(fslbench.Backbone):
    """Finn et al.'s: four strided blocks of 64 up to 28 px, four pooled blocks of 32 above."""

    name = "maml4"
    replayable = True

    def build(self, channels: int, size: int) -> nn.Module:
        if size > LARGEST_CHARACTER:
            blocks = [ConvBlock(inputs, 32, pool=True) for inputs in (channels, 32, 32, 32)]
            return nn.Sequential(*blocks, nn.Flatten())
        return nn.Sequential(
            *(ConvBlock(inputs, 64, stride=2) for inputs in (channels, 64, 64, 64))
        )


class Signed4(fslbench.Backbone):
    """Three pooled blocks and a signed, flattened output, on which MAML learns quickly."""

    name = "signed4"
    replayable = True

    def build(self, channels: int, size: int) -> nn.Module:
        ending = nn.Conv2d(64, 64, 3, 2, 1, bias=False), nn.BatchNorm2d(64)
        return nn.Sequential(*self.blocks(channels, size), *ending)

    def blocks(self, channels: int, size: int) -> list[ConvBlock]:
        return _pooled_blocks(channels, size)

    def pool(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)


class Strided4(Signed4):
    """`signed4` with strides in place of pooling: quicker on small images, and less accurate."""

    name = "strided4"
    replayable = True

    def blocks(self, channels: int, size: int) -> list[ConvBlock]:
        return [ConvBlock(*pair, stride=2) for pair in pairwise((channels, 32, 64, 64))]


class Relation4(fslbench.Backbone):
    """Sung et al.'s: four blocks of 64, of which the first two are unpadded and pooled."""

    name = "relation4"
    replayable = True

    def build(self, channels: int, size: int) -> nn.Module:
        pooled = [ConvBlock(inputs, 64, pool=True) for inputs in (channels, 64)]
        for block in pooled:
            block.conv.padding = (0, 0)
        return nn.Sequential(*pooled, ConvBlock(64, 64), ConvBlock(64, 64))


class Light4(Relation4):
    """`relation4` up to 28 px. Larger images get more pooling, so that comparing them is cheap."""

    name = "light4"
    replayable = True

    def build(self, channels: int, size: int) -> nn.Module:
        if size <= LARGEST_CHARACTER:
            return super().build(channels, size)
        return nn.Sequential(*_pooled_blocks(channels, size), ConvBlock(64, 64))


def _pooled_blocks(channels: int, size: int) -> list[ConvBlock]:
    first = ConvBlock.stem(channels, 32, size)
    return [first, ConvBlock(32, 64, pool=True), ConvBlock(64, 64, pool=True)]
