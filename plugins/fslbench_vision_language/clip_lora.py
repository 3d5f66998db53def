"""CLIP-LoRA."""

from itertools import chain, count, islice
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import fslbench
from fslbench_heads.minibatches import descend, epoch
from fslbench_vision_language.base import VisionLanguageMethod, prompts
from fslbench_vision_language.low_rank import updates_of, with_low_rank

IMAGES_AT_ONCE = {"cpu": 16}
LAST_RATE = 1e-6


class LoraOptions(fslbench.FeatureOptions):
    rank: int = Field(2, gt=0, description="r, the rank of each update")
    dropout: float = Field(0.25, ge=0, lt=1, description="On the input of each update")
    steps_per_shot: int = Field(10, ge=0, description="Steps for each shot of the mean class")
    batch: int = Field(16, gt=0, description="Support images in one step")
    tune_lr: float = Field(2e-3, gt=0, description="AdamW's first learning rate")
    smallest_crop: float = Field(0.5, gt=0, le=1, description="As a share of the image's area")


PAPER: dict[str, Any] = {"steps_per_shot": 500, "batch": 32, "tune_lr": 2e-4, "smallest_crop": 0.08}


class ClipLora(VisionLanguageMethod, fslbench.Tuner):
    """Trains low-rank updates to the attention of both encoders, on crops of the support images.

    `fast` sees a hundredth of the paper's images, at a higher rate.
    """

    name = "clip-lora"
    display_name = "CLIP-LoRA"
    citation = fslbench.Citation(
        "Zanella and Ben Ayed",
        2024,
        "Low-Rank Few-Shot Adaptation of Vision-Language Models",
        "https://arxiv.org/abs/2405.18541",
        "After six steps, logits equal those of MaxZanella/CLIP-LoRA.",
    )
    options: LoraOptions
    search_space = {"tune_lr": fslbench.Between(1e-4, 1e-2, log=True), "rank": [1, 2, 4, 8]}
    recipes = {"smoke": {"steps_per_shot": 1}, "paper": PAPER}
    embed = fslbench.Method.embed  # Its tasks hold images.

    def tune(self, task: fslbench.Task) -> fslbench.Adapted:
        options = self.options
        vision = self.with_updates(self.backbone.network)
        text = self.with_updates(self.backbone.text_encoder)
        tokens = self.backbone.tokens(prompts(task.prompt, task.names[0]))
        steps = round(options.steps_per_shot * task.labels.shape[1] / task.ways)
        updates = [*updates_of(vision).values(), *updates_of(text).values()]
        optimizer = torch.optim.AdamW(updates, options.tune_lr, weight_decay=1e-2, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps, LAST_RATE)
        batches = chain.from_iterable(epoch(task, options.batch) for _ in count())
        with fslbench.progress("Training the updates", steps) as advance:
            for batch in islice(batches, steps):
                features = self.encoded(vision, self.cropped(batch.inputs[0]))
                logits = self.clip_logits(features, self.encoded(text, tokens))
                descend(optimizer, batch.cross_entropy(logits[None]))
                schedule.step()
                advance(1)
        return {**updates_of(vision), "text": text.eval()(tokens)}

    def tuned_logits(self, tuned: fslbench.Adapted, query: Tensor) -> Tensor:
        vision = self.with_updates(self.backbone.network).eval()
        for name, update in updates_of(vision).items():
            update.copy_(tuned[name])
        images = query.split(IMAGES_AT_ONCE.get(query.device.type, len(query)))
        features = torch.cat([self.encoded(vision, batch) for batch in images])
        return self.clip_logits(features, tuned["text"])

    def encoded(self, encoder: nn.Module, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, self.backbone.mixed_precision):
            return encoder(inputs).float()

    def with_updates(self, encoder: nn.Module) -> nn.Module:
        encoder = with_low_rank(encoder, self.options.rank, self.options.dropout)
        if not updates_of(encoder):
            raise fslbench.Skipped(f"clip-lora needs transformers, unlike {self.backbone.name}'s.")
        return encoder.train()

    def cropped(self, images: Tensor) -> Tensor:
        from torchvision.transforms import InterpolationMode, v2

        area, bicubic = (self.options.smallest_crop, 1), InterpolationMode.BICUBIC
        crop = v2.RandomResizedCrop(images.shape[2:], area, interpolation=bicubic)
        flip = v2.RandomHorizontalFlip(0 if self.context.characters else 0.5)
        return torch.stack([flip(crop(image)) for image in images])
