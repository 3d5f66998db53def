"""LaplacianShot."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

import fslbench
from fslbench_transductive.bd_cspn import BdCspn, RectificationOptions


class LaplacianOptions(RectificationOptions):
    neighbours: PositiveInt = 2  # besides the query itself
    smoothing: NonNegativeFloat = 0.7
    iterations: NonNegativeInt = 20


class LaplacianShot(BdCspn):
    """Nearest rectified mean, with neighbouring queries drawn to one label (Ziko et al. 2020)."""

    name = "laplacianshot"
    options: LaplacianOptions

    def classify(self, task: fslbench.Task) -> Tensor:
        options, task = self.options, task.map(self.normalised)
        nearness = -fslbench.squared_distances(task.query, self.prototypes(task))
        similarity = task.query @ task.query.mT
        similarity.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
        nearest = similarity.topk(min(options.neighbours, similarity.shape[1] - 1)).indices
        graph = torch.zeros_like(similarity).scatter_(2, nearest, options.smoothing)
        logits = nearness
        for _ in range(options.iterations):
            logits = torch.baddbmm(nearness, graph, logits.softmax(2))
        return logits
