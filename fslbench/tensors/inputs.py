"""Batches of normalised images or of features, gathered by position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fslbench.data.decoding import Preprocessing
from fslbench.data.episodes import Episodes
from fslbench.data.parts import Part
from fslbench.tensors.devices import to_device
from fslbench.tensors.task import Task

SHARE_OF_GPU_FOR_IMAGES = 0.25


class Inputs(Protocol):
    """Gives float32 [*positions.shape, *shape] for an array of positions in a part."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def device(self) -> torch.device: ...

    def __getitem__(self, positions: np.ndarray) -> Tensor: ...


def normalise(stored: Tensor, preprocessing: Preprocessing) -> Tensor:
    """From the store's uint8 [count, channels, side, side] to what a method sees."""
    if stored.ndim == 2:
        return stored
    images = stored.float()
    if preprocessing.size != stored.shape[-1]:
        images = _enlarged(images, preprocessing.size, preprocessing.interpolation)
    moments = np.array([preprocessing.mean, preprocessing.std], np.float32)
    mean, std = to_device(255 * moments[..., None, None], images.device)
    return images.sub_(mean).div_(std)


def _enlarged(images: Tensor, size: int, interpolation: str) -> Tensor:
    """As Pillow does it, with its kernels and its rounding after each direction.

    Pretrained networks notice: on 64 px images, torch's own bicubic moves CLIP's features by 17%.
    """
    mode = "bilinear" if interpolation == "bilinear" else "bicubic"
    for shape in ((images.shape[2], size), (size, size)):
        images = functional.interpolate(images, shape, mode=mode, antialias=True)
        images = images.add_(0.5).floor_().clamp_(0, 255)
    return images


class Images:
    """A part's images, straight from the store, or from a GPU's memory if they fit there."""

    def __init__(self, part: Part, preprocessing: Preprocessing, device: torch.device) -> None:
        self.device, self._preprocessing, self._turns = device, preprocessing, part.turns
        self._stored, self._rows = torch.from_numpy(part.store.inputs), part.rows
        self.shape = input_shape(part, preprocessing)
        if device.type == "cuda":
            used, rows = np.unique(part.rows, return_inverse=True)
            room = SHARE_OF_GPU_FOR_IMAGES * torch.cuda.mem_get_info(device)[0]
            if len(used) * self._stored[0].nbytes < room:
                self._stored, self._rows = self._stored[torch.from_numpy(used)].to(device), rows

    @staticmethod
    def one(
        part: Part, position: int, preprocessing: Preprocessing, device: torch.device
    ) -> Tensor:
        """[1, ...], without moving the whole part to the device."""
        return Images(part, preprocessing, torch.device("cpu"))[np.array([position])].to(device)

    def __getitem__(self, positions: np.ndarray) -> Tensor:
        flat = positions.ravel()
        rows = to_device(self._rows[flat], self._stored.device)
        stored = to_device(self._stored.index_select(0, rows), self.device)
        for turn in range(1, 4):
            if len(turned := np.flatnonzero(self._turns[flat] == turn)):
                index = to_device(turned, self.device)
                stored.index_copy_(0, index, stored.index_select(0, index).rot90(turn, (2, 3)))
        return normalise(stored, self._preprocessing).view(*positions.shape, *self.shape)


class Features:
    """Embedded images. `rows` says where each position is, if only some were embedded."""

    def __init__(self, values: Tensor, rows: np.ndarray | None = None) -> None:
        self.values, self._rows = values, rows
        self.shape, self.device = tuple(values.shape[1:]), values.device

    def __getitem__(self, positions: np.ndarray) -> Tensor:
        rows = positions if self._rows is None else self._rows[positions]
        gathered = self.values.index_select(0, to_device(rows.ravel(), self.device))
        return gathered.view(*positions.shape, *self.shape)


@dataclass(frozen=True)
class WithExtras:
    """Inputs, with what else a method has asked to see in its tasks."""

    inputs: Inputs
    labels: np.ndarray | None  # each position's class, for validation images
    names: Sequence[str] | None  # each class's
    prompt: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    def __getitem__(self, positions: np.ndarray) -> Tensor:
        return self.inputs[positions]

    def extras(self, episodes: Episodes) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.names is not None:
            found["names"] = [[self.names[at] for at in row] for row in episodes.classes]
            found["prompt"] = self.prompt
        if self.labels is not None and episodes.validation is not None:
            matches = self.labels[episodes.validation][..., None] == episodes.classes[:, None]
            found["validation"] = self[episodes.validation]
            found["validation_labels"] = to_device(matches.argmax(2), self.device)
        return found


def input_shape(part: Part, preprocessing: Preprocessing) -> tuple[int, ...]:
    if part.store.holds_features:
        return tuple(part.store.inputs.shape[1:])
    return preprocessing.channels, preprocessing.size, preprocessing.size


def make_task(
    inputs: Inputs, episodes: Episodes, change: Callable[[Tensor], Tensor] = lambda values: values
) -> Task:
    """A task without its queries' labels."""
    return Task(
        support=change(inputs[episodes.support]),
        labels=to_device(episodes.labels.copy(), inputs.device),
        query=change(inputs[episodes.query]),
        ways=episodes.ways,
        seeds=episodes.seeds.tolist(),
        **(inputs.extras(episodes) if isinstance(inputs, WithExtras) else {}),
    )
