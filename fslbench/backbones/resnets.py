"""The residual networks of the few-shot literature."""

from collections import OrderedDict
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from fslbench.backbones.base import Backbone

SLOPE = 0.1


def _normalised(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, SLOPE, mode="fan_out")
    return [conv, nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised(inputs, outputs, 3),
            nn.LeakyReLU(SLOPE, inplace=True),
            *_normalised(outputs, outputs, 3),
            nn.LeakyReLU(SLOPE, inplace=True),
            *_normalised(outputs, outputs, 3),
        )
        self.shortcut = nn.Sequential(*_normalised(inputs, outputs, 1))

    def forward(self, maps: Tensor) -> Tensor:
        pooled = functional.max_pool2d(self.body(maps) + self.shortcut(maps), 2)
        return functional.leaky_relu(pooled, SLOPE)


class ResNet12(Backbone):
    """Four residual blocks of 64, 160, 320 and 640 maps (Lee et al. 2019, without DropBlock)."""

    name = "resnet12"
    any_size = replayable = True

    def build(self, channels: int, size: int) -> nn.Module:
        return nn.Sequential(*(_Block(*pair) for pair in pairwise((channels, 64, 160, 320, 640))))


class ResNet18(Backbone):
    """torchvision's ResNet-18, trained from scratch, at 224 px."""

    name = "resnet18"
    any_size = replayable = True
    image_size = 224

    def build(self, channels: int, size: int) -> nn.Module:
        from torchvision.models import resnet18

        layers = OrderedDict(resnet18().named_children())
        del layers["avgpool"], layers["fc"]
        if channels != 3:
            layers["conv1"] = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        return nn.Sequential(layers)
