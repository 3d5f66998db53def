"""Methods that learn a space, or a function, in which to compare images."""

import fslbench
from fslbench_metric.matching import MatchingNet
from fslbench_metric.meta_baseline import MetaBaseline
from fslbench_metric.protonet import ProtoNet
from fslbench_metric.relationnet import RelationNet


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [MatchingNet, MetaBaseline, ProtoNet, RelationNet]
