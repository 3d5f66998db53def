"""The plugin contract for methods."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from fslbench.backbones.base import Backbone
from fslbench.devices import seeded
from fslbench.errors import UserError
from fslbench.fingerprint import digest, remember_source, source_digest
from fslbench.task import Task
from fslbench.training.stage import Stage


class Options(BaseModel):
    """A method's typed options (`--set KEY=VALUE`). The defaults are the `fast` recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Context:
    """What a method may know while it is built and trained.

    The test protocol is left out, so that one trained model can serve every shot count.
    """

    shape: tuple[int, ...]  # of one input: [channels, height, width], or [width] for features
    mean: tuple[float, ...]  # an input is (pixel - mean) / std, for pixels from 0 to 1
    std: tuple[float, ...]
    characters: bool = False  # drawn characters, as opposed to photographs
    train_classes: int = 0
    train_images: int = 0
    semi_supervised: bool = False
    seed: int = 0
    mixed_precision: bool = False


@dataclass(frozen=True, kw_only=True)
class Setting(Context):
    """What a recipe may know: the context, and the test protocol."""

    ways: int
    shots: int
    images_per_class: int  # the most that a training episode can take from one class


class Method(nn.Module):
    """A few-shot method. Only `name` and `classify` are required."""

    name: ClassVar[str]
    options: Options  # Annotate this with a subclass to have options.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # options that each recipe changes
    test_options: ClassVar[Sequence[str]] = ()  # options that training does not depend on
    default_backbone: ClassVar[str | Mapping[str, str] | None] = None  # one, or one per recipe
    takes_features: ClassVar[bool] = True  # whether it works without seeing or training on pixels
    episodes_at_once: int | None = None  # a limit for methods that need much memory
    transductive: bool = False  # whether a query's logits depend on the other queries
    backbone: Backbone

    def __init__(self, options: Options, context: Context, backbone: type[Backbone] | None) -> None:
        super().__init__()
        self.options, self.context = options, context
        if backbone:
            # Seeded apart, so that all methods start a shared stage from the same weights.
            with seeded("backbone", self.backbone_seed):
                self.backbone = backbone(context.shape, context.mixed_precision)
        untouched = _blueprint(self)
        with seeded("build", context.seed):
            self.build()
        # A backbone that `build` changed is this method's own, and is shared with no other.
        owners = [backbone, type(self)] if _blueprint(self) != untouched else [backbone]
        self.backbone_id = backbone and digest(
            backbone.name, backbone.weights_id, [source_digest(owner) for owner in owners if owner]
        )

    def __init_subclass__(cls) -> None:
        remember_source(cls)

    def build(self) -> None:
        """Create any modules besides `self.backbone`."""

    def classify(self, task: Task) -> Tensor:
        """The queries' logits, [episodes, m, ways]."""
        raise NotImplementedError(f"{type(self).__name__} must define classify(self, task)")

    def embed(self, images: Tensor) -> Tensor:
        """Map images [count, ...] to features [count, ...], each image by itself.

        If a method defines this, each test image is embedded once and tasks hold features.
        """
        return images

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        """Look at the training classes' features [count, ...] and labels [count]."""

    def stages(self) -> Sequence[Stage]:
        """The stages of training, in order."""
        return ()

    @classmethod
    def recipe(cls, name: str, setting: Setting) -> dict[str, Any]:
        """The options of a recipe. Override this where they depend on the data."""
        layers = (vars(base).get("recipes", {}).get(name, {}) for base in reversed(cls.__mro__))
        return {key: value for layer in layers for key, value in layer.items()}

    @classmethod
    def fit_recipe(cls, options: Any, setting: Setting) -> dict[str, Any]:
        """Changes that shrink a recipe's options to what the data can serve."""
        return {}

    @classmethod
    def missing(cls) -> str | None:
        """What must be installed before the method can run, and how."""
        return None

    @property
    def needs_base(self) -> bool:
        """Whether `observe_base` is to be called."""
        return overrides(self, "observe_base")

    @property
    def backbone_seed(self) -> int:
        return self.context.seed

    def __setattr__(self, name: str, value: Any) -> None:
        # A plain tensor attribute becomes a buffer, so that it is saved and moves with the rest.
        if type(value) is torch.Tensor and name not in self._parameters:
            self.__dict__.pop(name, None)
            self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)


def _blueprint(method: Method) -> list[Any]:
    """Something that any change to the backbone's layers, attributes or weights changes."""
    modules = method.backbone.modules() if hasattr(method, "backbone") else ()
    return [
        (
            {name: id(value) for name, value in vars(module).items()},
            [(id(x), x._version, x.requires_grad) for x in module.parameters(recurse=False)],
            len(module._forward_hooks) + len(module._forward_pre_hooks),
        )
        for module in modules
    ]


def options_class(method: type[Method]) -> type[Options]:
    declared = next(base for base in method.__mro__ if "options" in inspect.get_annotations(base))
    options: type[Options] = inspect.get_annotations(declared, eval_str=True)["options"]
    if required := [name for name, field in options.model_fields.items() if field.is_required()]:
        raise UserError(f"The option '{required[0]}' of {method.name} needs a default.")
    return options


def overrides(method: Method, name: str, base: type[Method] = Method) -> bool:
    """Whether a method has its own version of an optional part."""
    return getattr(type(method), name) is not getattr(base, name)
