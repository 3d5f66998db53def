"""What `fslbench list` shows."""

import json
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from textwrap import wrap
from typing import Any

from fslbench.plugin.offers import BASE_CLASSES, About, Offer, about, summary
from fslbench.plugin.registry import Registry
from fslbench.specs.request import make_request
from fslbench.suites.suite import SHIPPED, load_suite
from fslbench.support.errors import UserError, located, unknown
lazy from fslbench.backbones.finding import FAMILIES
lazy from fslbench.figures.plotting import GENERAL
lazy from fslbench.methods.options import description, options_class
lazy from fslbench.methods.pretraining import PREFIX
lazy from fslbench.methods.search import space_of
lazy from fslbench.runs.plan import Plan

KINDS = (*(f"{kind}s" for kind in BASE_CLASSES), "suites")
NARROWEST = 30  # characters of a description
Entries = list[dict[str, str]]


def catalogue(kinds: str, plugins: Iterable[Path] = ()) -> Entries:
    """The name and description of everything of one kind."""
    if kinds not in KINDS:
        raise unknown("list", kinds, KINDS)
    if kinds == "suites":
        return [{"name": suite, "description": load_suite(suite).title} for suite in SHIPPED]
    kind, registry = kinds.removesuffix("s"), Registry(plugins)
    offers = [offer for each in registry.names(kind) for offer in registry.offers(kind, each)]
    entries = list({tuple(each.values()): each for each in map(_entry, offers)}.values())
    if kind == "method":
        entries.sort(key=lambda entry: entry["family"].casefold())
    if kind == "backbone":
        entries += [{"name": each.name, "description": _text(about(each))} for each in FAMILIES]
    if kind == "figure":
        entries[:0] = [
            {"name": name, "description": summary(draw)} for name, draw in GENERAL.items()
        ]
    return entries


def options_in_a_run(kinds: str, name: str, **arguments: Any) -> tuple[str, Entries]:
    """A heading, and each option with the value that `run` gives it with the same arguments."""
    named = {
        "methods": {"method": name},
        "pretrainings": {"method": "centroid", "pretraining": name},
    }
    if kinds not in named:
        raise UserError("Only methods and pretrainings have options: `fslbench list methods NAME`.")
    plan = Plan(make_request(**arguments | named[kinds]), to_run=False)
    spec, own = plan.spec, options_class(plan.method)
    descriptions = {key: description(own, key) for key in own.model_fields if kinds == "methods"}
    if plan.pretraining:
        theirs = options_class(plan.pretraining)
        descriptions |= {PREFIX + key: description(theirs, key) for key in theirs.model_fields}
    subject = plan.pretraining if plan.pretraining and kinds == "pretrainings" else plan.method
    lines = [f"{name}: {summary(subject)}"]
    if paper := subject.citation:
        lines.append(f"{paper}, {paper.title}. {paper.url}".strip())
    pretraining = f", pretraining {spec.pretraining}" if spec.pretraining else ""
    lines.append(
        f"Values on {spec.dataset}, {spec.ways}-way {spec.shots}-shot, recipe {spec.recipe}, "
        f"backbone {spec.backbone}{pretraining}:"
    )
    searched = {key: f" (tune: {each})" for key, each in space_of(plan.method, {}).items()}
    entries = [
        {
            "name": key,
            "default": json.dumps(spec.options[key]),
            "description": text + searched.get(key, ""),
        }
        for key, text in descriptions.items()
    ]
    return "\n".join(lines), entries


def as_text(entries: Entries, width: int) -> str:
    """Aligned columns, of which the last wraps. Methods stand under their families."""
    leading = [key for key in ("name", "default") if entries and key in entries[0]]
    widths = {key: max(len(entry[key]) for entry in entries) + 2 for key in leading}
    blocks = []
    for family, members in groupby(entries, lambda entry: entry.get("family", "")):
        lines = wrap(family, width)
        for entry in members:
            start = "  " * bool(family) + "".join(entry[key].ljust(widths[key]) for key in leading)
            room = max(NARROWEST, width - len(start))
            text = wrap(entry["description"], room, break_long_words=False, break_on_hyphens=False)
            lines.append((start + f"\n{' ' * len(start)}".join(text)).rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _entry(offer: Offer) -> dict[str, str]:
    try:
        text = _text(offer.about)
        dataset = offer.kind == "dataset" and offer.loaded
        if splits := dataset and (dataset.splits or [*filter(None, [dataset.image_split])]):
            text += f" Splits: {', '.join(splits)}."
    except Exception as error:  # The others are still worth listing.
        text = f"Broken: {error if isinstance(error, UserError) else located(error)}"
    family = {"family": offer.family} if offer.kind == "method" else {}
    return {"name": offer.name, "description": text, **family}


def _text(known: About) -> str:
    text = known.summary
    if known.source:
        text = f"{text.removesuffix('.')} ({known.source})."
    return f"{text} Not available: it {known.missing}" if known.missing else text
