"""The hooks that a plugin implements. Each one only registers classes.

In place of a list, a hook may return {name: "module:Class"}. A module is then imported only when
its class is needed.
"""

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from fslbench import Backbone, Dataset, Figure, Method, Pretraining, Sampler

hookspec = pluggy.HookspecMarker("fslbench")
hookimpl = pluggy.HookimplMarker("fslbench")


@hookspec
def fslbench_methods() -> list[type[Method]] | dict[str, str]:
    """The plugin's methods, for `--method`."""
    raise NotImplementedError


@hookspec
def fslbench_pretrainings() -> list[type[Pretraining]] | dict[str, str]:
    """The plugin's pretrainings, for `--pretraining`."""
    raise NotImplementedError


@hookspec
def fslbench_datasets() -> list[type[Dataset]] | dict[str, str]:
    """The plugin's datasets, for `--dataset`."""
    raise NotImplementedError


@hookspec
def fslbench_samplers() -> list[type[Sampler]] | dict[str, str]:
    """The plugin's samplers, for `--protocol sampler=NAME`."""
    raise NotImplementedError


@hookspec
def fslbench_backbones() -> list[type[Backbone]] | dict[str, str]:
    """The plugin's backbones, for `--backbone`."""
    raise NotImplementedError


@hookspec
def fslbench_figures() -> list[type[Figure]] | dict[str, str]:
    """The plugin's figures, for `fslbench plot`."""
    raise NotImplementedError
