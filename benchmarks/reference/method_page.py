"""The method page, from each class's docstring and citation."""

import inspect
from itertools import groupby
from operator import attrgetter
from typing import Any

from fslbench.plugin.registry import Registry
from fslbench.reporting.names import TRANSDUCTIVE


def by_family(kind: str) -> str:
    registry, family = Registry(), attrgetter("family")
    offers = [offer for name in registry.names(kind) for offer in registry.offers(kind, name)]
    shipped = [offer for offer in offers if offer.origin.startswith("fslbench ")]
    shipped.sort(key=lambda offer: offer.family.casefold())
    sections = []
    for title, members in groupby(shipped, family):
        sections += [f"## {title.removesuffix('.')}", *(_entry(each.loaded) for each in members)]
    return "\n\n".join(sections)


def _entry(plugin: Any) -> str:
    idea, _, departures = inspect.cleandoc(plugin.__doc__).partition("\n\n")
    paper = plugin.citation
    if not (departures and paper and paper.checked):
        raise ValueError(f"{plugin.name} must give its source, its departures and its checks.")
    title = f"[{paper.title}]({paper.url})" if paper.url else f"*{paper.title}*"
    return "\n".join(
        [
            f"**`{plugin.name}`**{f' {TRANSDUCTIVE}' * plugin.transductive}: {idea}",
            f"- Source: {paper}, {title}",
            f"- Departures: {' '.join(departures.split())}",
            f"- Checked: {paper.checked}",
        ]
    )
