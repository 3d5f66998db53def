"""learn2learn's learners as methods, on the network and recipes of `maml`."""

import fslbench
from fslbench_learn2learn.maml import PeerMaml
from fslbench_learn2learn.meta_curvature import MetaCurvature
from fslbench_learn2learn.meta_sgd import MetaSgd


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [PeerMaml, MetaCurvature, MetaSgd]
