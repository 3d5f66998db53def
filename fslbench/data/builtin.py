"""The core's datasets and samplers, registered like any plugin's."""

from fslbench.data.class_benchmarks import Cifar100, Cub, MiniImageNet, Omniglot
from fslbench.data.dataset import Dataset
from fslbench.data.glyphs import Glyphs
from fslbench.data.image_benchmarks import Caltech101, EuroSat
from fslbench.data.samplers.all_way import AllWay
from fslbench.data.samplers.base import Sampler
from fslbench.data.samplers.fixed import Fixed
from fslbench.data.samplers.variable import MetaDataset, Variable
from fslbench.plugin.hooks import hookimpl


@hookimpl
def fslbench_datasets() -> list[type[Dataset]]:
    return [Glyphs, Omniglot, Cifar100, Cub, MiniImageNet, EuroSat, Caltech101]


@hookimpl
def fslbench_samplers() -> list[type[Sampler]]:
    return [Fixed, Variable, MetaDataset, AllWay]
