"""The hooks that a plugin implements. Each one only registers classes."""

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from fslbench import Backbone, Dataset, Figure, Method, Pretraining, Sampler

hookspec = pluggy.HookspecMarker("fslbench")
hookimpl = pluggy.HookimplMarker("fslbench")


@hookspec
def fslbench_methods() -> "list[type[Method]]":
    """The plugin's methods, for `--method`."""
    raise NotImplementedError


@hookspec
def fslbench_pretrainings() -> "list[type[Pretraining]]":
    """The plugin's pretrainings, for `--pretraining`."""
    raise NotImplementedError


@hookspec
def fslbench_datasets() -> "list[type[Dataset]]":
    """The plugin's datasets, for `--dataset`."""
    raise NotImplementedError


@hookspec
def fslbench_samplers() -> "list[type[Sampler]]":
    """The plugin's samplers, for `--protocol sampler=NAME`."""
    raise NotImplementedError


@hookspec
def fslbench_backbones() -> "list[type[Backbone]]":
    """The plugin's backbones, for `--backbone`."""
    raise NotImplementedError


@hookspec
def fslbench_figures() -> "list[type[Figure]]":
    """The plugin's figures, for `fslbench plot`."""
    raise NotImplementedError
