"""Any timm model as a frozen backbone: `timm:NAME`."""

import copy
import os
from functools import cache
from typing import Any, ClassVar

from torch import Tensor, nn

from fslbench.backbones.base import Backbone
from fslbench.data.download import is_offline
from fslbench.plugin.registry import Registry
from fslbench.support.errors import UserError, unknown
from fslbench.tensors.weights import weights_digest

PREFIX = "timm:"


class Timm(Backbone):
    """Any timm model, pretrained and frozen, with its own preprocessing."""

    name = f"{PREFIX}NAME"
    frozen = outside_data = True
    model: ClassVar[Any]

    def build(self, channels: int, size: int) -> nn.Module:
        model = copy.deepcopy(self.model)
        if size != self.image_size and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(size, size))  # Transformers learn their positions.
        network: nn.Module = model
        # Autocast would convert the activations back and forth at every layer.
        return network.bfloat16() if self.mixed_precision else network

    def maps(self, images: Tensor) -> Tensor:
        return super().maps(images.bfloat16() if self.mixed_precision else images).float()

    @property
    def embeds_in_bfloat16(self) -> bool:
        return self.mixed_precision


def find_backbone(name: str, registry: Registry) -> type[Backbone]:
    backbone: type[Backbone]
    backbone = _from_timm(name) if name.startswith(PREFIX) else registry.get("backbone", name)
    return backbone


@cache
def _from_timm(name: str) -> type[Backbone]:
    if is_offline():
        os.environ["HF_HUB_OFFLINE"] = "1"  # The hub's client reads this when it is imported.
    try:
        import timm
    except ImportError:
        raise UserError(f"The backbone {name} needs timm: pip install timm") from None
    model_name = name.removeprefix(PREFIX)
    if ":" not in model_name and not timm.is_model(model_name):
        error = unknown("timm model", model_name, timm.list_pretrained())
        raise UserError(str(error).partition(" Choices")[0])
    try:
        model = timm.create_model(model_name, pretrained=True, num_classes=0)
    except Exception as error:  # timm and the hub's client raise many kinds.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Can't load the weights of {name}: {reason}") from None
    config = timm.data.config.resolve_model_data_config(model)
    attributes = {
        "__module__": __name__,
        "name": name,
        "model": model,
        "weights_id": weights_digest(model),
        "channels": config["input_size"][0],
        "image_size": config["input_size"][-1],
        "mean": config["mean"],
        "std": config["std"],
        "centre": config["crop_pct"],
        "interpolation": config["interpolation"],
    }
    return type("Timm", (Timm,), attributes)
