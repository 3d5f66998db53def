"""The feature normalisation that most classifiers on frozen features start from."""

from typing import Any

from pydantic import Field
from torch import Tensor

import fslbench


class NormalisedOptions(fslbench.FeatureOptions):
    centre: bool = Field(True, description="Subtract the training classes' mean feature")


def _centre_if_possible(setting: fslbench.Setting) -> dict[str, Any]:
    return {} if setting.train_classes else {"centre": False}


class NormalisedMethod(fslbench.FeatureMethod):
    options: NormalisedOptions
    recipes = dict.fromkeys(("smoke", "fast", "paper"), _centre_if_possible)

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        self.base_mean = features.mean(0)

    def normalised(self, features: Tensor) -> Tensor:
        """Features [..., width], centred and scaled to length 1."""
        return fslbench.unit(features - self.base_mean if self.options.centre else features)

    @property
    def needs_base(self) -> bool:
        return self.options.centre


def signed_power(features: Tensor, exponent: float) -> Tensor:
    """Tukey's transform, extended to the negative features that some backbones give."""
    return features.abs().pow(exponent).copysign(features)
