"""The core's datasets, registered like any plugin's."""

from fslbench.data.dataset import Dataset
from fslbench.data.glyphs import Glyphs
from fslbench.data.named import Cifar100, Cub, MiniImageNet, Omniglot
from fslbench.plugin.hooks import hookimpl


@hookimpl
def fslbench_datasets() -> list[type[Dataset]]:
    return [Glyphs, Omniglot, Cifar100, Cub, MiniImageNet]
