"""The classes that a request names, and its options, as far as they can be known without data."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from fslbench.backbones.base import Backbone
from fslbench.backbones.checkpoint_files import exported_as
from fslbench.backbones.finding import find_backbone
from fslbench.data.loading import find_dataset
from fslbench.methods.episodic_method import StageOptions, episode_that_fits
from fslbench.methods.feature_method import FeatureMethod
from fslbench.methods.method import Method
from fslbench.methods.options import Options, Setting, layered, options_class
from fslbench.methods.pretraining import PREFIX, Pretraining
from fslbench.plugin.offers import check_offer
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Request, from_text
from fslbench.support.errors import UserError, blaming, unknown


def find_method(request: Request, registry: Registry) -> type[Method]:
    return _find("method", request.method, registry)


def default_backbone(method: type[Method], recipe: str) -> str | None:
    default = method.default_backbone
    return default.get(recipe) if isinstance(default, Mapping) else default


def method_backbone(
    method: type[Method], request: Request, registry: Registry
) -> type[Backbone] | None:
    default = default_backbone(method, request.recipe)
    if default is None:
        if request.backbone or request.weights:
            flag = "--backbone" if request.backbone else "--weights"
            raise UserError(f"{method.name} uses no backbone. Drop {flag}.")
        return None
    if request.weights is None:
        return find_backbone(request.backbone or default, registry)
    weights, protocol = request.weights.expanduser().absolute(), request.protocol
    if not weights.is_file():
        raise UserError(f"The weights {request.weights} are no file.")
    exported = exported_as(weights)
    name = request.backbone or (exported.backbone if exported else default)
    shape = find_dataset(request.dataset, registry, protocol).shape
    return find_backbone(name, registry, weights, protocol.image_size, shape)


def method_pretraining(
    method: type[Method], request: Request, registry: Registry
) -> type[Pretraining] | None:
    if issubclass(method, FeatureMethod):
        return _find("pretraining", request.pretraining or method.default_pretraining, registry)
    if request.pretraining:
        raise UserError(f"{method.name} starts from no pretrained backbone. Drop --pretraining.")
    return None


def check_installed(*plugins: type[Method] | None) -> None:
    for plugin in plugins:
        if plugin and (missing := plugin.missing()):
            raise UserError(f"{plugin.name} {missing}")


def option_names(method: type[Method], pretraining: type[Pretraining] | None) -> list[str]:
    theirs = prefixed(options_class(pretraining).model_fields) if pretraining else {}
    return [*options_class(method).model_fields, *theirs]


def split_options(
    method: type[Method], pretraining: type[Pretraining] | None, values: Mapping[str, Any]
) -> tuple[Options, Options | None]:
    """Check the values of `--set`, and deal them out to the method and its pretraining."""
    own = options_class(method).model_fields
    theirs = prefixed(options_class(pretraining).model_fields) if pretraining else {}
    for key in values.keys() - {*own, *theirs}:
        raise unknown(f"{method.name} option", key, [*own, *theirs])
    ours = {key: value for key, value in values.items() if key in own}
    options = from_text(options_class(method), ours, f"{method.name} option")
    if pretraining is None:
        return options, None
    given = {key.removeprefix(PREFIX): value for key, value in values.items() if key in theirs}
    kind = f"{pretraining.name} option"
    return options, from_text(options_class(pretraining), given, kind, PREFIX)


def recipe_values(
    method: type[Method], pretraining: type[Pretraining] | None, name: str, setting: Setting
) -> dict[str, Any]:
    """The pretraining's recipe, then the method's, cut down to the data."""
    values = _recipe_of(method, name, setting)
    if pretraining:
        values = _with_pretraining(values, method, pretraining, name, setting)
    own, theirs = split_options(method, pretraining, values)
    if isinstance(own, StageOptions):
        values |= episode_that_fits(own, setting)
    if isinstance(theirs, StageOptions):
        values |= prefixed(episode_that_fits(theirs, setting))
    return values


def prefixed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {PREFIX + key: value for key, value in values.items()}


def _with_pretraining(
    values: dict[str, Any],
    method: type[Method],
    pretraining: type[Pretraining],
    name: str,
    setting: Setting,
) -> dict[str, Any]:
    own = options_class(method).model_fields
    theirs = prefixed(options_class(pretraining).model_fields)
    if pretraining.name != getattr(method, "default_pretraining", None):
        # The method's recipe may set options that only its usual pretraining has.
        known = {*own, *theirs}
        values = {k: v for k, v in values.items() if k in known or not k.startswith(PREFIX)}
    recipe = prefixed(_recipe_of(pretraining, name, setting))
    # A default that the method restates is its `fast` recipe, as for any option.
    restated = {key: own[key].default for key in own.keys() & theirs.keys()}
    return (recipe | restated if name == "fast" else restated | recipe) | values


def _recipe_of(plugin: type[Method], name: str, setting: Setting) -> dict[str, Any]:
    # A base may override `recipe` without calling it, and its subclasses' tables still hold.
    below = list(takewhile(lambda each: "recipe" not in vars(each), plugin.__mro__))
    with blaming(f"The recipe of {plugin.name}"):
        return plugin.recipe(name, setting) | layered(reversed(below), name, setting)


def _find(kind: str, wanted: Any, registry: Registry) -> Any:
    found = registry.get(kind, wanted) if isinstance(wanted, str) else wanted
    check_offer(kind, found)
    return found
