"""Options, and the recipes that choose their values."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from fslbench.specs.request import RECIPES
from fslbench.support.errors import UserError, unknown


class Options(BaseModel):
    """Typed options (`--set KEY=VALUE`). Their defaults are the `fast` recipe."""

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


# For each recipe, the options that it changes, or a function that gives them for a setting.
Recipes = Mapping[str, Mapping[str, Any] | Callable[[Setting], Mapping[str, Any]]]


def layered(classes: Iterable[type], recipe: str, setting: Setting) -> dict[str, Any]:
    """What the `recipes` of these classes set. A later class has the last word."""
    values: dict[str, Any] = {}
    known: set[type] = set()
    for each in classes:
        # Defaults are the `fast` recipe, so a class's own default beats its bases' `fast` values.
        for options in (_declared_options(each) or Options).__mro__:
            if recipe == "fast" and options not in known:
                restated = inspect.get_annotations(options)
                values = {key: value for key, value in values.items() if key not in restated}
            known.add(options)
        recipes = vars(each).get("recipes", {})
        for name in recipes.keys() - set(RECIPES):
            raise unknown(f"recipe of {each.__name__}", name, RECIPES)
        changes = recipes.get(recipe, {})
        values |= changes(setting) if callable(changes) else changes
    return values


def options_class(owner: type) -> type[Options]:
    """The class with which a method, or its nearest base, annotates `options`."""
    options = next(filter(None, map(_declared_options, owner.__mro__)))
    if required := [name for name, field in options.model_fields.items() if field.is_required()]:
        raise UserError(f"The option '{required[0]}' of {owner.__name__} needs a default.")
    return options


def as_recorded(options: Options) -> dict[str, Any]:
    """Values that JSON gives back as they are. It has no infinity."""
    return json.loads(json.dumps(options.model_dump(mode="json")), parse_constant=str)


def description(options: type[Options], name: str) -> str:
    """An option's description, which a subclass that only changes the default need not repeat."""
    fields = (base.model_fields.get(name) for base in options.__mro__ if issubclass(base, Options))
    return next((field.description for field in fields if field and field.description), "")


def _declared_options(owner: type) -> type[Options] | None:
    if "options" not in inspect.get_annotations(owner):
        return None
    return inspect.get_annotations(owner, eval_str=True)["options"]
