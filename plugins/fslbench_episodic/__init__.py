"""What the families that train on episodes share: networks, normalisation and schedules."""

import fslbench
from fslbench_episodic.backbones import Light4, Maml4, Relation4, Signed4, Strided4


@fslbench.hookimpl
def fslbench_backbones() -> list[type[fslbench.Backbone]]:
    return [Light4, Maml4, Relation4, Signed4, Strided4]
