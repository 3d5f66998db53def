"""Baseline++."""

from dataclasses import replace

import torch
from torch import Tensor, nn

import fslbench
from fslbench_classics.finetune import FineTune


class BaselinePlusPlus(FineTune):
    """`finetune` on a backbone that was pretrained with a cosine classifier (Chen et al. 2019)."""

    name = "baseline++"

    def stages(self) -> list[fslbench.Stage]:
        head = nn.ParameterList(
            [0.1 * torch.randn(self.context.train_classes, self.backbone.width)]
        )

        def loss(batch: fslbench.Batch) -> Tensor:
            logits = self.options.temperature * fslbench.cosines(
                self.backbone(batch.inputs), head[0]
            )
            smoothing = self.options.pretrain_smoothing
            return nn.functional.cross_entropy(logits, batch.labels, label_smoothing=smoothing)

        trained = nn.ModuleList([self.backbone, head])
        return [
            replace(
                stage,
                updates=[replace(stage.updates[0], module=trained, loss=loss)],
                shared={**(stage.shared or {}), "cosine": self.options.temperature},
            )
            for stage in super().stages()
        ]
