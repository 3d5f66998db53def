"""Context optimisation."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import fslbench
from fslbench_heads.minibatches import descend, epoch
from fslbench_vision_language.base import VisionLanguageMethod, prompts
from fslbench_vision_language.schedules import dassl_epochs

USUAL_WORDS = "a photo of a "


class CoOpOptions(fslbench.FeatureOptions):
    context: int | None = Field(
        None, gt=0, le=60, description="Random context vectors; none: start from the prompt's words"
    )
    epochs: int = Field(50, ge=0, description="Passes over the support")
    batch: int = Field(512, gt=0, description="Support features in one step")
    tune_lr: float = Field(2e-3, gt=0, description="SGD's first learning rate")


def _paper(setting: fslbench.Setting) -> dict[str, Any]:
    epochs = 50 if setting.shots == 1 else 100 if setting.shots <= 4 else 200
    return {"context": 16, "epochs": epochs, "batch": 32}


class CoOp(VisionLanguageMethod, fslbench.Tuner):
    """Trains the words before the class's name, through the frozen text encoder.

    `paper` has 16 random vectors. `fast` starts from the prompt and takes fewer, larger batches,
    as a step costs the same at any size.
    """

    name = "coop"
    display_name = "CoOp"
    citation = fslbench.Citation(
        "Zhou et al.",
        2022,
        "Learning to Prompt for Vision-Language Models",
        "https://arxiv.org/abs/2109.01134",
        "After five epochs, logits equal those of KaiyangZhou/CoOp.",
    )
    options: CoOpOptions
    search_space = {"tune_lr": fslbench.Between(2e-4, 5e-2, log=True)}
    recipes = {"smoke": {"epochs": 3}, "paper": _paper}

    def tune(self, task: fslbench.Task) -> fslbench.Adapted:
        options = self.options
        if not task.labels.numel():
            return {"text": self.text_features(task)[0]}
        tokens, places = self._tokens(task)
        context = self._word_vectors(tokens[0, places]).clone()
        context = (context.normal_(std=0.02) if options.context else context).requires_grad_()
        optimizer = torch.optim.SGD([context], options.tune_lr, momentum=0.9, weight_decay=5e-4)
        with fslbench.progress("Training the prompt", options.epochs) as advance:
            for _ in dassl_epochs(optimizer, options.epochs):
                for batch in epoch(task, options.batch, drop_last=True):
                    logits = self.clip_logits(batch.inputs, self.encoded(tokens, places, context))
                    descend(optimizer, batch.cross_entropy(logits))
                advance(1)
        return {"text": self.encoded(tokens, places, context.detach())}

    def tuned_logits(self, tuned: fslbench.Adapted, query: Tensor) -> Tensor:
        return self.clip_logits(query, tuned["text"])

    def encoded(self, tokens: Tensor, places: slice, context: Tensor) -> Tensor:
        """Text features [ways, width], with context [count, token width] at these places."""

        def substitute(layer: Any, inputs: Any, embeddings: Tensor) -> Tensor:
            embeddings = embeddings.clone()
            embeddings[:, places] = context
            return embeddings

        with self._word_vectors.register_forward_hook(substitute):
            return self.backbone.text_encoder(tokens)

    @property
    def _word_vectors(self) -> nn.Module:
        if not hasattr(self.backbone.text_encoder, "token_embedding"):
            raise fslbench.Skipped(f"coop can't reach the word vectors of {self.backbone.name}.")
        return self.backbone.text_encoder.get_submodule("token_embedding")

    def _tokens(self, task: fslbench.Task) -> tuple[Tensor, slice]:
        """Each class's tokens [ways, length], and where the context is among them."""
        before, _, after = task.prompt.partition("{}")
        if self.options.context:
            before, after = "X " * self.options.context, "."
        before = before if before.strip() else USUAL_WORDS
        tokens = self.backbone.tokens(prompts(f"{before}{{}}{after}", task.names[0]))
        return tokens, slice(self._tokens_in(""), self._tokens_in(before))

    def _tokens_in(self, start: str) -> int:
        """With any start mark: two texts that begin so agree in this many tokens."""
        first, second = self.backbone.tokens([f"{start} cat", f"{start} dog"])
        return int((first != second).nonzero()[0])
