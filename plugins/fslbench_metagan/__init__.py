"""MAML, Relation Networks, and MetaGAN around either of them."""

import fslbench
from fslbench_metagan.backbones import Light4, Maml4, Relation4, Signed4, Strided4
from fslbench_metagan.figures import GeneratedImages
from fslbench_metagan.learner import Response
from fslbench_metagan.maml import Maml
from fslbench_metagan.metagan import MetaGanMaml, MetaGanRelationNet
from fslbench_metagan.relationnet import RelationNet

__all__ = ["Maml", "Response"]


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [Maml, MetaGanMaml, MetaGanRelationNet, RelationNet]


@fslbench.hookimpl
def fslbench_backbones() -> list[type[fslbench.Backbone]]:
    return [Light4, Maml4, Relation4, Signed4, Strided4]


@fslbench.hookimpl
def fslbench_figures() -> list[type[fslbench.Figure]]:
    return [GeneratedImages]
