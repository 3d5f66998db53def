"""The core's datasets and backbones, registered like any plugin's."""

from fslbench.backbones.base import Backbone
from fslbench.backbones.convnets import Conv4, Small, Wide
from fslbench.backbones.resnets import Deep, ResNet12, ResNet18
from fslbench.data.dataset import Dataset
from fslbench.data.glyphs import Glyphs
from fslbench.data.named import Cifar100, Cub, MiniImageNet, Omniglot
from fslbench.hooks import hookimpl


@hookimpl
def fslbench_datasets() -> list[type[Dataset]]:
    return [Glyphs, Omniglot, Cifar100, Cub, MiniImageNet]


@hookimpl
def fslbench_backbones() -> list[type[Backbone]]:
    return [Conv4, Small, Wide, Deep, ResNet12, ResNet18]
