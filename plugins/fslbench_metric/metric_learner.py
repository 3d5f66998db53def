"""A base for methods that compare embeddings."""

import fslbench
from fslbench_episodic.recipes import protonet_fast, protonet_paper


class MetricLearner(fslbench.EpisodicMethod):
    """Trains on ProtoNet's episodes and schedules."""

    recipes = {"fast": protonet_fast, "paper": protonet_paper}
