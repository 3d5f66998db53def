"""MetaGAN, around MAML or a Relation Network."""

import fslbench
from fslbench_metagan.figures import GeneratedImages
from fslbench_metagan.metagan_maml import MetaGanMaml
from fslbench_metagan.metagan_rn import MetaGanRelationNet


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [MetaGanMaml, MetaGanRelationNet]


@fslbench.hookimpl
def fslbench_figures() -> list[type[fslbench.Figure]]:
    return [GeneratedImages]
