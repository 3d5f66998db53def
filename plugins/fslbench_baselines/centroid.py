"""Nearest-mean classifiers."""

from torch import Tensor

import fslbench
from fslbench_baselines.normalised import NormalisedMethod


class Centroid(fslbench.FeatureMethod):
    """The class mean with the highest cosine."""

    name = "centroid"

    def classify(self, task: fslbench.Task) -> Tensor:
        return 10 * fslbench.cosines(task.query, task.class_means())


class SimpleShot(NormalisedMethod):
    """Centre on the base mean, scale to length 1, take the nearest mean (Wang et al. 2019)."""

    name = "simpleshot"

    def classify(self, task: fslbench.Task) -> Tensor:
        task = task.map(self.normalised)
        return -5 * fslbench.squared_distances(task.query, task.class_means())
