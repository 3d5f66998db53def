"""CLIP-Adapter."""

import torch
from pydantic import Field
from torch import Tensor

import fslbench
from fslbench_heads.minibatches import descend, epoch
from fslbench_vision_language.few_shot import FewShot
from fslbench_vision_language.schedules import dassl_epochs

REDUCTION = 4


class ClipAdapterOptions(fslbench.FeatureOptions):
    ratio: float = Field(0.2, ge=0, le=1, description="α, the adapter's share of a feature")
    epochs: int = Field(200, ge=0, description="Passes over the support")
    batch: int = Field(32, gt=0, description="Support features in one step")
    tune_lr: float = Field(2e-3, gt=0, description="SGD's first learning rate")


class ClipAdapter(FewShot):
    """Blends each image's feature with what a small trained network makes of it.

    The paper searches α for each dataset. The default is that of its code.
    """

    name = "clip-adapter"
    display_name = "CLIP-Adapter"
    citation = fslbench.Citation(
        "Gao et al.",
        2024,
        "CLIP-Adapter: Better Vision-Language Models with Feature Adapters",
        "https://arxiv.org/abs/2110.04544",
        "Logits equal those of the authors' module, trained by Dassl's schedule.",
    )
    options: ClipAdapterOptions
    search_space = {
        "ratio": fslbench.Between(0.1, 1),
        "tune_lr": fslbench.Between(3e-4, 3e-2, log=True),
    }
    recipes = {"smoke": {"epochs": 5}}
    episodes_at_once = 8

    @torch.enable_grad()
    def fit(self, task: fslbench.Task, text: Tensor) -> fslbench.Adapted:
        options, width = self.options, text.shape[2]
        layers = {
            "down": linear_weights(task, width, width // REDUCTION),
            "up": linear_weights(task, width // REDUCTION, width),
        }
        optimizer = torch.optim.SGD(
            layers.values(), options.tune_lr, momentum=0.9, weight_decay=5e-4, fused=True
        )
        for _ in dassl_epochs(optimizer, options.epochs):
            for batch in epoch(task, options.batch, drop_last=True):
                logits = self.logits(layers | {"text": text}, batch.inputs)
                descend(optimizer, batch.cross_entropy(logits))
        return {name: weights.detach() for name, weights in layers.items()}

    def logits(self, fitted: fslbench.Adapted, features: Tensor) -> Tensor:
        adapted = ((features @ fitted["down"]).relu() @ fitted["up"]).relu()
        return self.clip_logits(features.lerp(adapted, self.options.ratio), fitted["text"])


def linear_weights(task: fslbench.Task, inputs: int, outputs: int) -> Tensor:
    """[episodes, inputs, outputs], uniform within ± 1 / √inputs, as in `nn.Linear`."""
    uniform = torch.erf(task.randn(inputs, outputs) / 2**0.5)
    return (uniform / inputs**0.5).requires_grad_()
