"""Methods that classify all of an episode's queries together."""

import fslbench
from fslbench_transductive.bd_cspn import BdCspn
from fslbench_transductive.laplacian_shot import LaplacianShot
from fslbench_transductive.pt_map import PtMap
from fslbench_transductive.tim import Tim


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [BdCspn, LaplacianShot, PtMap, Tim]
