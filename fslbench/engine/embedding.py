"""Embeds each image once. A pretrained backbone's features are cached across methods and runs."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from fslbench.backbones.base import Backbone
from fslbench.data.decoding import Preprocessing
from fslbench.data.episodes import Episodes
from fslbench.data.parts import Part
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.feature_method import FeatureMethod, plain_features
from fslbench.methods.method import Method, overrides
from fslbench.support.cache import cached_folder
from fslbench.support.console import progress
from fslbench.support.errors import UserError
from fslbench.support.fingerprint import PROTOCOL_VERSION, digest
from fslbench.tensors.devices import seeded, to_device
from fslbench.tensors.inputs import Features, Images, Inputs
from fslbench.tensors.weights import read_tensors, same_weights, weights_digest, write_tensors

# A CPU is fastest while activations stay in its cache; a GPU needs work enough to fill it.
PIXELS_PER_BATCH = {"cpu": 2**16, "cuda": 2**22, "mps": 2**20}
FEATURES = "features.safetensors"


class SharedFeatures:
    """The features of a blueprint's backbone, from a copy that no method has touched."""

    def __init__(self, blueprint: Blueprint, device: torch.device) -> None:
        self._blueprint, self._device = blueprint, device

    @torch.no_grad()
    def serve(self, method: Method, images: Images) -> bool:
        """Whether these are the features that the method itself would compute."""
        if not isinstance(method, FeatureMethod) or overrides(method, "embed", FeatureMethod):
            return False
        image = images[np.zeros(1, np.int64)]
        return same_weights(method.backbone, self._backbone) and torch.equal(
            method.eval().embed(image), plain_features(self._backbone, image, method.mirrors)
        )

    def of(self, part: Part, preprocessing: Preprocessing, mirror: bool) -> Tensor:
        embed = partial(plain_features, self._backbone, mirror=mirror)

        def compute(images: Part) -> Tensor:
            with seeded("features"):
                inputs = Images(images, preprocessing, self._device)
                return embed_all(embed, inputs, np.arange(len(images)))

        inputs = [part.fingerprint, part.store.inputs.shape[1:], asdict(preprocessing), mirror]
        key = digest(PROTOCOL_VERSION, inputs, self._blueprint.backbone_source_id, self.weights_id)
        folder = cached_folder(
            "features", key, lambda new: write_tensors(new / FEATURES, {"": compute(part)})
        )
        features = read_tensors(folder / FEATURES)[""].to(self._device)
        # A backbone may hold state that no key can see.
        first = compute(part.first(1, classes=1))[0]
        agrees = torch.linalg.vector_norm(features[0] - first) <= 1e-3 * first.norm()
        return features if agrees else compute(part)

    @cached_property
    def _backbone(self) -> Backbone:
        backbone = self._blueprint.new_backbone()
        assert backbone is not None
        return backbone.to(self._device).eval()

    @cached_property
    def weights_id(self) -> str:
        return weights_digest(self._backbone)


class Embedder:
    """Gives a part's inputs in the form that a method's `classify` expects."""

    def __init__(
        self,
        method: Method,
        preprocessing: Preprocessing,
        device: torch.device,
        shared: SharedFeatures | None = None,
    ) -> None:
        self.method, self.preprocessing, self.device = method, preprocessing, device
        self._shared = shared

    def images(self, part: Part) -> Images:
        return Images(part, self.preprocessing, self.device)

    def embed(self, images: Inputs, positions: np.ndarray) -> Tensor:
        """The method's features [len(positions), ...], in evaluation mode."""
        return embed_all(self.method.eval().embed, images, positions)

    def for_episodes(self, part: Part, episodes: Episodes) -> Inputs:
        return self._from_cache(part) or self.fresh(part, episodes)

    def fresh(self, part: Part, episodes: Episodes) -> Inputs:
        """Embed only the images that these episodes use, and cache nothing."""
        if not overrides(self.method, "embed"):
            return self.images(part)
        used = np.zeros(len(part), bool)
        used[episodes.support] = used[episodes.query] = True
        return Features(self.embed(self.images(part), np.flatnonzero(used)), used.cumsum() - 1)

    def whole(self, part: Part) -> Features:
        return self._from_cache(part) or Features(
            self.embed(self.images(part), np.arange(len(part)))
        )

    def show_base(self, train: Part) -> None:
        """Let the method see the training classes' features, if it asks to."""
        if not self.method.needs_base:
            return
        if not len(train):
            raise UserError(f"{self.method.name} needs training classes, and this split has none.")
        features = self.whole(train).values
        with torch.no_grad():
            self.method.observe_base(features, to_device(train.labels.copy(), self.device))

    def _from_cache(self, part: Part) -> Features | None:
        method, shared = self.method, self._shared
        if not shared or part.store.holds_features:
            return None
        if not shared.serve(method, self.images(part.first(1, classes=1))):
            return None
        return Features(shared.of(part, self.preprocessing, bool(method.mirrors)))


@torch.no_grad()
def embed_all(embed: Callable[[Tensor], Tensor], images: Inputs, positions: np.ndarray) -> Tensor:
    """The features [len(positions), ...], batch by batch."""
    size = max(8, PIXELS_PER_BATCH[images.device.type] // math.prod(images.shape[1:]))
    features = torch.empty(0)
    with progress("Embedding images", len(positions)) as advance:
        for start in range(0, len(positions), size):
            batch = images[positions[start : start + size]]
            embedded = embed(batch)
            if not isinstance(embedded, Tensor) or embedded.ndim < 2 or len(embedded) != len(batch):
                raise UserError("A method's embed must return a tensor [images, ...].")
            if start == 0:
                features = embedded.new_empty(len(positions), *embedded.shape[1:])
            features[start : start + size] = embedded
            advance(len(batch))
    return features
