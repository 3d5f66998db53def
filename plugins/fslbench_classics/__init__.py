"""More of the field's standard inductive methods."""

import fslbench
from fslbench_classics.anil import Anil
from fslbench_classics.baseline_plus_plus import BaselinePlusPlus
from fslbench_classics.finetune import FineTune, FineTuneOptions
from fslbench_classics.matching import MatchingNet
from fslbench_classics.meta_baseline import MetaBaseline

__all__ = ["FineTune", "FineTuneOptions"]


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [Anil, BaselinePlusPlus, FineTune, MatchingNet, MetaBaseline]
