"""Methods that learn to adapt by gradient steps."""

import fslbench
from fslbench_meta_learning.anil import Anil
from fslbench_meta_learning.maml import Maml


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [Anil, Maml]
