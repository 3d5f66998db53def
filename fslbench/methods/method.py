"""The plugin contract for methods."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fslbench.backbones.base import Backbone
from fslbench.methods.options import Context, Options, Recipes, Setting, layered
from fslbench.methods.stage import Stage
from fslbench.support.sources import remember_source
from fslbench.tensors.devices import seeded
from fslbench.tensors.task import Task


class Citation(NamedTuple):
    """The paper behind a method, for `fslbench list` and the manual."""

    authors: str  # "Snell et al."
    year: int
    title: str
    url: str = ""
    checked: str = ""  # how the method was held to that paper or to its code

    def __str__(self) -> str:
        return f"{self.authors} {self.year}"


class Method(nn.Module):
    """A few-shot method. Only `name` and `classify` are required.

    The harness calls, in this order:

    1. `missing`, and then `recipes`, which with the user's `--set` give `self.options`.
    2. `build`, once `self.options`, `self.context` and `self.backbone` are there.
    3. `stages`, each of which it trains, or takes from the cache.
    4. `observe_base`, with the training classes.
    5. `embed`, once for each test image.
    6. `classify`, for each batch of test episodes.

    Each stage, and the test, gets a newly built instance with the weights so far. So only modules
    and tensors carry over, whether a stage was trained just now or long ago.
    """

    name: ClassVar[str]  # for `--method`
    display_name: ClassVar[str | None] = None  # in tables and figures, as its paper writes it
    citation: ClassVar[Citation | None] = None  # for `fslbench list`
    options: Options  # Annotate this with a subclass to have options.
    recipes: ClassVar[Recipes] = {}  # what each recipe changes, on top of the bases' changes
    # For `tune`: each option's `Between` or list of choices, on top of the bases'. None drops one.
    search_space: ClassVar[dict[str, Any]] = {}
    test_options: ClassVar[Sequence[str]] = ()  # options whose --set only the test sees
    input_files: ClassVar[Sequence[Path | str]] = ()  # files or folders that it reads
    default_backbone: ClassVar[str | Mapping[str, str] | None] = None  # a name, or one per recipe
    takes_features: ClassVar[bool] = True  # whether it works without seeing or training on pixels
    episodes_at_once: int | None = None  # the most in a task, for methods that need much memory
    queries_at_once: int | None = None  # the same for queries, if the method is inductive
    uses_names: ClassVar[bool] = False  # whether tasks hold class names. It allows 0 shots.
    uses_validation: bool = False  # whether tasks hold the protocol's few validation images
    transductive: bool = False  # whether a query's logits depend on the other queries
    # Whether every step of training runs the same operations, and never reads a tensor's value in
    # Python. A GPU then replays it from a CUDA graph. Each subclass must say so again.
    replayable: ClassVar[bool] = False
    backbone: Backbone  # the network, if `default_backbone` names one

    def __init__(self, options: Options, context: Context, backbone: Backbone | None) -> None:
        super().__init__()
        self.options, self.context = options, context
        if backbone:
            self.backbone = backbone
        with seeded("build", context.seed):
            self._provide()
            self.build()

    def __init_subclass__(cls) -> None:
        remember_source(cls)
        for own in ("display_name", "citation"):  # A variant is not the paper's method.
            setattr(cls, own, vars(cls).get(own))
        cls.replayable = vars(cls).get("replayable", False)

    def build(self) -> None:
        """Create any modules besides `self.backbone`."""

    def stages(self) -> Sequence[Stage]:
        """The stages of training, in order."""
        return ()

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        """Look at the training classes' features [count, ...] and labels [count]."""

    def embed(self, images: Tensor) -> Tensor:
        """Map images [count, ...] to features [count, ...], each image by itself.

        If a method defines this, each test image is embedded once and tasks hold features.
        """
        return images

    def classify(self, task: Task) -> Tensor:
        """The queries' logits, [episodes, m, ways]."""
        raise NotImplementedError(f"{type(self).__name__} must define classify(self, task)")

    @classmethod
    def recipe(cls, name: str, setting: Setting) -> dict[str, Any]:
        """What the `recipes` of this class and of its bases set."""
        return layered(reversed(cls.__mro__), name, setting)

    @classmethod
    def unsuited_to(cls, backbone: type[Backbone]) -> str | None:
        """Why it can't work on this backbone, in words that follow its name."""
        if backbone.frozen and not cls.takes_features:
            return "trains on images, so it can't use frozen features."
        return None

    @classmethod
    def missing(cls) -> str | None:
        """What must be installed before the method can run, and how."""
        return None

    @property
    def embeds(self) -> bool:
        """Whether its tasks hold what `embed` gave, and not images."""
        return overrides(self, "embed")

    @property
    def base_images(self) -> int | None:
        """How many images of each training class `observe_base` needs. None is all."""
        return None

    @property
    def needs_base(self) -> bool:
        """Whether `observe_base` is to be called."""
        return overrides(self, "observe_base")

    def _provide(self) -> None:
        """Create what one of the harness's base classes promises to `build`."""

    def __setattr__(self, name: str, value: Any) -> None:
        # A plain tensor attribute becomes a buffer, so that it is saved and moves with the rest.
        if type(value) is torch.Tensor and name not in self._parameters:
            self.__dict__.pop(name, None)
            self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)


def overrides(method: Method, name: str, base: type[Method] = Method) -> bool:
    """Whether a method has its own version of an optional part."""
    return name in vars(method) or getattr(type(method), name) is not getattr(base, name)
