"""A base for methods that work on the features of a pretrained backbone."""

from typing import ClassVar, NoReturn

from pydantic import Field
from torch import Tensor

from fslbench.backbones.base import Backbone
from fslbench.methods.method import Method
from fslbench.methods.options import Options, Recipes
from fslbench.methods.stage import Stage
from fslbench.specs.spec import USUAL_PRETRAINING
from fslbench.support.errors import UserError

HOW_TO_CHANGE_PRETRAINING = (
    "To change how the backbone is trained, subclass fslbench.Pretraining and choose it with "
    "--pretraining (see docs/plugins-training.md)."
)


class FeatureOptions(Options):
    """The options that every `FeatureMethod` has."""

    mirror: bool = Field(True, description="Average a photograph's features with its mirror's")


class FeatureMethod(Method):
    """Gets a copy of a backbone that a `Pretraining` trained, or of a frozen one.

    All such methods share that training and its features, so they differ only in their own idea.
    """

    options: FeatureOptions
    default_backbone = {"smoke": "small", "fast": "small", "paper": "resnet18"}
    recipes: ClassVar[Recipes] = {"paper": {"mirror": False}}
    default_pretraining: ClassVar[str] = USUAL_PRETRAINING  # used without `--pretraining`

    def embed(self, images: Tensor) -> Tensor:
        return plain_features(self.backbone, images, self.mirrors)

    @property
    def mirrors(self) -> bool:
        return self.options.mirror and not (self.context.characters or self.backbone.is_foreign())

    @classmethod
    def misnamed_on(cls, pretraining: str | None) -> str | None:
        """Why its name would not describe a run on this pretraining. None is a frozen backbone."""
        return None

    def stages(self) -> list[Stage]:
        """The pretraining, which is sealed. A method's own stages follow it."""
        return [] if self.backbone.frozen else [SealedStage()]


class SealedStage(Stage):
    """Holds the pretraining's place, so that an attempt to alter it is refused and not ignored."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise UserError(
            f"A method can't alter the pretraining, which others share. {HOW_TO_CHANGE_PRETRAINING}"
        )


def plain_features(backbone: Backbone, images: Tensor, mirror: bool) -> Tensor:
    """[count, width], of images [count, channels, height, width]."""
    features = backbone.features(images)
    return (features + backbone.features(images.flip(3))) / 2 if mirror else features
