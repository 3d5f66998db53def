"""The method page's tables, from each class's docstring and citation."""

import inspect
from typing import Any

from fslbench.plugin.registry import Registry
from fslbench.reporting.names import TRANSDUCTIVE


def family_table(package: str, kind: str = "method") -> str:
    registry = Registry()
    members = [registry.get(kind, name) for name in registry.names(kind)]
    lines = [_line(each) for each in members if each.__module__.startswith(f"{package}.")]
    return "\n".join([f"| {kind.capitalize()} | Idea | Notes | Source |", "|---" * 4 + "|", *lines])


def _line(plugin: Any) -> str:
    idea, _, notes = inspect.cleandoc(plugin.__doc__).partition("\n\n")
    paper = plugin.citation
    title = f"[{paper.title}]({paper.url})" if paper.url else f"*{paper.title}*"
    name = f"`{plugin.name}`" + f" {TRANSDUCTIVE}" * plugin.transductive
    return f"| {name} | {idea} | {' '.join(notes.split())} | {paper}, {title} |"
