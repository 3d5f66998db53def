"""Features on disk, by image. Each image is embedded once, whichever run first needs it.

They lie in a chain of shards, each a cache entry of some seconds' work. So a killed run loses
little, and runs in other processes add to the same chain.
"""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fslbench.support.cache import cached_folder, entry_path, is_intact
from fslbench.support.console import Advance
from fslbench.support.fingerprint import digest

SECONDS_PER_SHARD = 15.0
IMAGES, FEATURES = "images.npy", "features.npy"
Batches = Generator[Tensor]


def cached_features(
    key: str, images: np.ndarray, compute: Callable[[np.ndarray], Batches], advance: Advance
) -> Tensor:
    """The features [len(images), width] of images that are named by hashes.

    `compute` gets indices into `images`, and yields their features batch by batch.
    """
    features: np.ndarray | None = None
    missing = np.arange(len(images))
    for number in count():
        folder = entry_path("features", digest(key, number))
        if not (was_there := is_intact(folder)):
            fill = partial(_fill, images[missing], compute(missing), advance)
            cached_folder("features", folder.name, fill)
        held, values = np.load(folder / IMAGES), np.load(folder / FEATURES, mmap_mode="r")
        order = held.argsort()
        rows = order[np.searchsorted(held[order], images[missing]) % len(held)]
        found = held[rows] == images[missing]
        if features is None:
            features = np.empty((len(images), *values.shape[1:]), values.dtype)
        features[missing[found]] = values[rows[found]]
        advance(int(found.sum()) * was_there)
        if not len(missing := missing[~found]):
            break
    return torch.from_numpy(features)


def _fill(images: np.ndarray, batches: Batches, advance: Advance, folder: Path) -> None:
    done, end = [], time.monotonic() + SECONDS_PER_SHARD
    with closing(batches):
        for batch in batches:
            done.append(batch)
            advance(len(batch))
            if time.monotonic() >= end:
                break
    features = torch.cat(done).cpu().numpy()
    np.save(folder / IMAGES, images[: len(features)])
    np.save(folder / FEATURES, features)
