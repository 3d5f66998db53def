"""Embeds each image once. A frozen backbone's features are cached across methods and runs."""

import math
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from fslbench.cache import cached_folder
from fslbench.console import progress
from fslbench.data.decoding import Preprocessing
from fslbench.data.parts import Part
from fslbench.devices import to_device
from fslbench.episodes import Episodes
from fslbench.errors import UserError
from fslbench.feature_method import FeatureMethod
from fslbench.fingerprint import PROTOCOL_VERSION, digest
from fslbench.inputs import Features, Images, Inputs
from fslbench.method import Method, overrides
from fslbench.weights import weights_digest, write_tensors

# A CPU is fastest while activations stay in its cache; a GPU needs work enough to fill it.
PIXELS_PER_BATCH = {"cpu": 2**16, "cuda": 2**22, "mps": 2**20}
Embed = Callable[[Tensor], Tensor]


class Embedder:
    """Gives a part's inputs in the form that a method's `classify` expects."""

    def __init__(self, method: Method, preprocessing: Preprocessing, device: torch.device) -> None:
        self.method, self.preprocessing, self.device = method, preprocessing, device

    def images(self, part: Part) -> Images:
        return Images(part, self.preprocessing, self.device)

    def for_episodes(self, part: Part, episodes: Episodes) -> Inputs:
        return self.whole(part) if self._is_shareable(part) else self.fresh(part, episodes)

    def fresh(self, part: Part, episodes: Episodes, embed: Embed | None = None) -> Inputs:
        """Embed only the images that these episodes use, and cache nothing."""
        if not (embed or overrides(self.method, "embed")):
            return self.images(part)
        used = np.zeros(len(part), bool)
        used[episodes.support] = used[episodes.query] = True
        features = embed_all(self.method, self.images(part), np.flatnonzero(used), embed)
        return Features(features, used.cumsum() - 1)

    def whole(self, part: Part, cache: bool = True) -> Features:
        def compute() -> Tensor:
            return embed_all(self.method, self.images(part), np.arange(len(part)))

        if not (cache and self._is_shareable(part)):
            return Features(compute())
        assert isinstance(self.method, FeatureMethod)
        key = digest(
            PROTOCOL_VERSION,
            [part.fingerprint, asdict(self.preprocessing), self.method.mirrors],
            [self.method.backbone_id, weights_digest(self.method.backbone)],
        )
        file = "features.safetensors"
        folder = cached_folder(
            "features", key, lambda new: write_tensors(new / file, {"": compute()})
        )
        return Features(load_file(folder / file)[""].to(self.device))

    def show_base(self, train: Part, cache: bool = True) -> None:
        """Let the method see the training classes' features, if it asks to."""
        if not self.method.needs_base:
            return
        if not len(train):
            raise UserError(f"{self.method.name} needs training classes, and this split has none.")
        features = self.whole(train, cache).values
        with torch.no_grad():
            self.method.observe_base(features, to_device(train.labels.copy(), self.device))

    def _is_shareable(self, part: Part) -> bool:
        """Only then are the features fixed by the backbone, and worth keeping."""
        return (
            isinstance(self.method, FeatureMethod)
            and not overrides(self.method, "embed", FeatureMethod)
            and not part.store.holds_features
        )


@torch.no_grad()
def embed_all(
    method: Method, images: Inputs, positions: np.ndarray, embed: Embed | None = None
) -> Tensor:
    """The features [len(positions), ...] of a method in evaluation mode."""
    method.eval()
    size = max(8, PIXELS_PER_BATCH[images.device.type] // math.prod(images.shape[1:]))
    features = torch.empty(0)
    with progress("Embedding images", len(positions)) as advance:
        for start in range(0, len(positions), size):
            batch = images[positions[start : start + size]]
            embedded = (embed or method.embed)(batch)
            if not isinstance(embedded, Tensor) or embedded.ndim < 2 or len(embedded) != len(batch):
                raise UserError(f"{method.name}'s embed must return a tensor [images, ...].")
            if start == 0:
                features = embedded.new_empty(len(positions), *embedded.shape[1:])
            features[start : start + size] = embedded
            advance(len(batch))
    return features
