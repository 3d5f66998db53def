"""Bases for methods whose work on an episode's support is worth doing only once."""

import torch
from torch import Tensor

from fslbench.methods.feature_method import FeatureMethod
from fslbench.tensors.devices import seeded
from fslbench.tensors.task import Task

Adapted = dict[str, Tensor]


class Adapter(FeatureMethod):
    """Learns from the support in `adapt`, and then labels any number of queries in `answer`.

    The harness adapts once for a long list of queries, and a saved classifier keeps only what
    `adapt` gave.
    """

    def adapt(self, task: Task) -> Adapted:
        """Named tensors [episodes, ...]. The task has no queries."""
        raise NotImplementedError(f"{type(self).__name__} must define adapt(self, task)")

    def answer(self, adapted: Adapted, query: Tensor) -> Tensor:
        """The logits [episodes, m, ways] of queries [episodes, m, ...]."""
        raise NotImplementedError(f"{type(self).__name__} must define answer(self, adapted, query)")

    def classify(self, task: Task) -> Tensor:
        return self.answer(self.adapt(task.without_queries()), task.query)


class Tuner(Adapter):
    """An `Adapter` that trains a network on each episode, and so takes one at a time."""

    episodes_at_once = 1

    def tune(self, task: Task) -> Adapted:
        """Named tensors, from one episode. Gradients are on, and torch's generator is seeded."""
        raise NotImplementedError(f"{type(self).__name__} must define tune(self, task)")

    def tuned_logits(self, tuned: Adapted, query: Tensor) -> Tensor:
        """The logits [m, ways] of that episode's queries [m, ...]."""
        raise NotImplementedError(f"{type(self).__name__} must define tuned_logits")

    def adapt(self, task: Task) -> Adapted:
        results = []
        for episode in task.episodes():
            with seeded("tuning", episode.seeds), torch.enable_grad():
                results.append(self.tune(episode))
        return {key: torch.stack([each[key].detach() for each in results]) for key in results[0]}

    def answer(self, adapted: Adapted, query: Tensor) -> Tensor:
        tuned = ({key: value[at] for key, value in adapted.items()} for at in range(len(query)))
        return torch.stack(list(map(self.tuned_logits, tuned, query, strict=True)))
