"""learn2learn's learners as methods, on the network and recipes of `maml`."""

import fslbench
from fslbench_learn2learn.learners import MetaCurvature, MetaSgd, PeerMaml


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [PeerMaml, MetaCurvature, MetaSgd]
