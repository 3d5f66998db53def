"""Prototypical Networks."""

from typing import Any

from torch import Tensor

import fslbench


class ProtoNet(fslbench.EpisodicMethod):
    """Nearest class mean in a learned space, by squared distance (Snell et al. 2017)."""

    name = "protonet"

    def classify(self, task: fslbench.Task) -> Tensor:
        return -fslbench.squared_distances(task.query, task.class_means())

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        if name == "smoke":
            return super().recipe(name, setting)
        if name == "paper":
            ways = 60 if setting.characters else 30 if setting.shots == 1 else 20
            queries = 5 if setting.characters else 15
            episode = {"train_ways": ways, "train_shots": setting.shots, "train_queries": queries}
            return {"steps": 20_000, "lr": 1e-3, "halve_every": 2000, **episode}
        if setting.characters:
            steps = min(4000, max(100, setting.train_images // 16))
            return {"steps": steps, "train_ways": 60, "train_queries": 1, "augment": 1}
        steps = min(4000, max(100, setting.train_images // 4))
        return {"steps": steps, "train_shots": 3, "train_queries": 3, "augment": 1}


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [ProtoNet]
