"""What `fslbench list` shows."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fslbench.errors import UserError, unknown
from fslbench.registry import BASE_CLASSES, Registry, summary
from fslbench.sweeps.suite import SHIPPED, load_suite

KINDS = (*(f"{kind}s" for kind in BASE_CLASSES), "suites")


def catalogue(
    kinds: str, name: str | None = None, plugins: Iterable[Path] = ()
) -> list[dict[str, str]]:
    """The name and description of everything of one kind, or the options of one method."""
    if kinds not in KINDS:
        raise unknown("list", kinds, KINDS)
    if name and kinds != "methods":
        raise UserError("Only methods have options to list: `fslbench list methods NAME`.")
    if kinds == "suites":
        return [{"name": suite, "description": load_suite(suite).title} for suite in SHIPPED]
    kind, registry = kinds.removesuffix("s"), Registry(plugins)
    if name:
        return _options(registry.get(kind, name))
    offers = [offer for each in registry.names(kind) for offer in registry.offers(kind, each)]
    if kind == "backbone":
        from fslbench.backbones.pretrained import Timm

        offers.append(Timm)
    return [{"name": offer.name, "description": _description(offer)} for offer in offers]


def _description(offer: Any) -> str:
    text = summary(offer)
    if splits := getattr(offer, "splits", None):
        text += f" Splits: {', '.join(splits)}."
    if hasattr(offer, "missing") and (missing := offer.missing()):
        text += f" Not available: it {missing}"
    return text


def _options(method: Any) -> list[dict[str, str]]:
    from fslbench.method import options_class

    defaults = options_class(method)().model_dump(mode="json")
    return [{"name": name, "default": json.dumps(value)} for name, value in defaults.items()]
