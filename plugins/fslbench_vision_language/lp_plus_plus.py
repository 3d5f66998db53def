"""LP++."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.minibatches import descend, whole_support
from fslbench_vision_language.base import ValidationOptions, validation_hits, where_episodes
from fslbench_vision_language.few_shot import FewShot

STEPS_BETWEEN_BLENDS = 10


class LpOptions(ValidationOptions):
    tune_steps: int = Field(300, ge=0, description="Steps on the whole support")


class LpPlusPlus(FewShot):
    """A linear probe blended with the text features, with step sizes derived from the data.

    The validation images choose the step, and without them it is the last. The bias starts at 0.
    """

    name = "lp++"
    display_name = "LP++"
    citation = fslbench.Citation(
        "Huang et al.",
        2024,
        "LP++: A Surprisingly Strong Linear Probe for Few-Shot CLIP",
        "https://arxiv.org/abs/2404.02285",
        "Logits equal those of FereshteShakeri/FewShot-CLIP-Strong-Baseline.",
    )
    options: LpOptions
    search_space = {"tune_steps": fslbench.Between(10, 1000, log=True)}
    recipes = {"smoke": {"tune_steps": 12}}

    @torch.enable_grad()
    def fit(self, task: fslbench.Task, text: Tensor) -> fslbench.Adapted:
        task = task.map(fslbench.unit)
        support, count = whole_support(task), task.labels.shape[1]
        cosines = fslbench.cosines(task.support, text)
        # Each step size is one over a Lipschitz constant of its gradient.
        rate = 4 * count / torch.linalg.matrix_norm(task.support, 2, keepdim=True).square()
        blend_rate = count / (4 * cosines.square().sum(1, keepdim=True).amax(2, keepdim=True))
        own_cosines = (task.class_shares() * cosines.mT).sum(2)[:, None]
        weights = (count / task.ways * task.class_means()).requires_grad_()
        bias = torch.zeros_like(own_cosines, requires_grad=True)
        blend = (250 * own_cosines.mean(2, keepdim=True) + bias.detach()).requires_grad_()
        probe = {"weights": weights, "bias": bias, "blend": blend}
        for each in (weights, bias):  # An optimiser has one rate, and each episode needs its own.
            each.register_hook(lambda grad: rate * grad)
        optimizer = torch.optim.SGD([weights, bias], lr=1, momentum=0.9)
        best = {name: value.detach() for name, value in probe.items()}
        most_hits = torch.zeros_like(task.labels[:, 0])
        for step in range(1, self.options.tune_steps + 1):
            descend(optimizer, support.cross_entropy(_blended(probe, task.support, cosines)))
            with torch.no_grad():
                if step % STEPS_BETWEEN_BLENDS == 0 and blend.grad is not None:
                    # As in the authors' code, this gradient is the sum over all steps so far.
                    blend -= blend_rate * blend.grad
                if task.validation is not None:
                    hits = validation_hits(
                        task, self.logits(probe | {"text": text}, task.validation)
                    )
                    best = {k: where_episodes(hits >= most_hits, probe[k], best[k]) for k in best}
                    most_hits = most_hits.maximum(hits)
        return best

    def logits(self, fitted: fslbench.Adapted, features: Tensor) -> Tensor:
        features = fslbench.unit(features)
        return _blended(fitted, features, fslbench.cosines(features, fitted["text"]))


def _blended(probe: fslbench.Adapted, features: Tensor, cosines: Tensor) -> Tensor:
    """Eq. 2: fᵀ (w + α t), with a bias."""
    return features @ probe["weights"].mT + probe["bias"] + probe["blend"] * cosines
