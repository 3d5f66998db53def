"""The plugin contract for backbones."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fslbench.data.overlap import Seen
from fslbench.support.sources import remember_source


class Backbone(nn.Module):
    """A network from images to features. A subclass gives its `name` and `build`."""

    name: ClassVar[str]  # for `--backbone`
    frozen: ClassVar[bool] = False  # pretrained elsewhere, and never trained here
    outside_data: ClassVar[bool] = False  # whether tables mark it as having seen other images
    input_files: ClassVar[Sequence[Path | str]] = ()  # what it reads, such as a checkpoint
    weights_id: ClassVar[str] = ""  # names pretrained weights that come from no local file
    state: ClassVar[Mapping[str, Tensor] | None] = None  # the network's, from `--weights`
    exported: ClassVar[bool] = False  # whether a run of this harness trained that state
    seen: ClassVar[Seen | None] = None  # that run's classes, which may not be scored
    characters: ClassVar[bool] = False  # whether those were drawn characters
    architecture: ClassVar[Mapping[str, Any]] = {}  # what builds it again, besides its name
    any_size: ClassVar[bool] = False  # whether it also takes images of half the size
    replayable: ClassVar[bool] = False  # as on a `Method`
    # The input that it expects, with `channels`, `mean` and `std`. None leaves it to the dataset.
    image_size: ClassVar[int | None] = None
    channels: ClassVar[int | None] = None
    mean: ClassVar[tuple[float, ...] | None] = None
    std: ClassVar[tuple[float, ...] | None] = None
    centre: ClassVar[float] = 1.0  # the share of an image's short side that is kept
    interpolation: ClassVar[str] = "bicubic"
    squash: ClassVar[bool] = False  # whether the long side is squeezed, and not cut off

    def __init__(self, shape: tuple[int, ...], mixed_precision: bool = False) -> None:
        super().__init__()
        self.mixed_precision = mixed_precision
        network = self.build(shape[0], shape[-1]).requires_grad_(not self.frozen)
        if self.state is not None:
            network.load_state_dict(self.state)
        self.network = network.to(memory_format=torch.channels_last)
        with torch.no_grad():
            maps = self.eval().maps(torch.zeros(1, *shape))
        self.map_shape: tuple[int, ...] = tuple(maps.shape[1:])
        self.width: int = self.pool(maps).shape[1]

    def __init_subclass__(cls) -> None:
        remember_source(cls)
        for promise in ("any_size", "replayable"):  # A subclass may break them.
            setattr(cls, promise, vars(cls).get(promise, False))

    def build(self, channels: int, size: int) -> nn.Module:
        """A module from images to maps [count, c, h, w], or to features [count, width]."""
        raise NotImplementedError(f"{type(self).__name__} must define build(self, channels, size)")

    def pool(self, maps: Tensor) -> Tensor:
        """From maps [count, c, h, w] to features [count, width]."""
        return maps.permute(0, 2, 3, 1).mean((1, 2))  # Its gradient stays channels-last.

    def maps(self, images: Tensor) -> Tensor:
        """float32 [count, c, h, w]. Training may compute them in bfloat16."""
        mixed = self.mixed_precision and self.training
        with torch.autocast(images.device.type, torch.bfloat16, enabled=mixed):
            maps: Tensor = self.network(images)
        return (maps if maps.ndim == 4 else maps[..., None, None]).to(images.dtype)

    def features(self, images: Tensor) -> Tensor:
        """float32 [count, width]."""
        return self.pool(self.maps(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.features(images)

    @classmethod
    def is_foreign(cls) -> bool:
        """Whether it was trained elsewhere, on other classes than a split's training classes."""
        return cls.frozen and not cls.exported

    @classmethod
    def variant(cls, **attributes: Any) -> type[Backbone]:
        """A subclass with other attributes, whose code is hashed as this class's is."""
        origin = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        return type(cls.__name__, (cls,), origin | attributes)

    def frozen_weights(self) -> dict[str, Tensor]:
        """By their names in a method. No checkpoint or saved model need hold them."""
        return self.state_dict(prefix="backbone.") if self.frozen else {}

    @property
    def embeds_in_bfloat16(self) -> bool:
        return False

    def trainable_copy(self) -> Backbone:
        """In float32, even of a frozen one, for a method that tunes it on an episode."""
        backbone = copy.deepcopy(self).float().requires_grad_()
        backbone.mixed_precision = False
        return backbone

    def keeping_statistics(self) -> Backbone:
        """Evaluation mode for its layers, at the precision of training."""
        self.eval().training = not self.frozen
        return self

    def train(self, mode: bool = True) -> Backbone:
        return super().train(mode and not self.frozen)


class Precomputed(Backbone):
    """Stands in where the dataset already holds features."""

    name = "precomputed"
    frozen = outside_data = True

    def build(self, channels: int, size: int) -> nn.Module:
        return nn.Identity()
