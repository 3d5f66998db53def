"""Lengths and shapes of episodic training that several methods share."""

from typing import Any

import fslbench


def protonet_fast(setting: fslbench.Setting) -> dict[str, Any]:
    if setting.characters:
        steps = min(3000, max(100, setting.train_images // 16))
        return {"steps": steps, "train_ways": 60, "train_queries": 1, "augment": 1}
    most_steps = 6000 if setting.shape[-1] <= 32 else 3600
    steps = min(most_steps, max(100, setting.train_images // 4))
    # Strong augmentation repays its slower learning only where each image is seen often.
    augment = round(min(1, max(0.3, 4.5 * steps / max(1, setting.train_images))), 1)
    return {"steps": steps, "train_shots": 3, "train_queries": 3, "augment": augment}


def protonet_paper(setting: fslbench.Setting) -> dict[str, Any]:
    ways = 60 if setting.characters else 30 if setting.shots == 1 else 20
    queries = 5 if setting.characters else 15
    episode = {"train_ways": ways, "train_shots": setting.shots, "train_queries": queries}
    return {"steps": 20_000, "lr": 1e-3, "halve_every": 2000, **episode}


def learner_fast(setting: fslbench.Setting, augment: float) -> dict[str, Any]:
    """For MAML and Relation Networks. `augment` is for characters; few labels need all of it."""
    images_per_step = 3 if setting.semi_supervised else 8
    return {
        "steps": min(3600, max(100, setting.train_images // images_per_step)),
        "augment": 1 if setting.semi_supervised else augment if setting.characters else 0.3,
    }
