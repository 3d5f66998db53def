import torch

import fslbench


class NearestPixel(fslbench.Method):
    """Nearest class mean on raw pixels."""

    name = "nearest-pixel"

    def classify(self, task: fslbench.Task) -> torch.Tensor:
        return -torch.cdist(task.query.flatten(2), task.class_means().flatten(2))


@fslbench.hookimpl
def fslbench_methods() -> list[type[fslbench.Method]]:
    return [NearestPixel]
