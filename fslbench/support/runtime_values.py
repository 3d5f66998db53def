"""The values that a class depends on and that its source may not show, such as from `sys.argv`."""

import dis
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import CodeType
from typing import Any

_NOT_VALUES = ("input_files", "display_name")


def plain_values(owner: type) -> dict[str, str]:
    """Its attributes, and the globals that its functions name, where they are numbers or text."""
    functions = (getattr(member, "__func__", member) for member in vars(owner).values())
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    used = {name: module[name] for code in codes for name in _globals(code) if name in module}
    values = {f"global {name}": value for name, value in used.items() if name[:2] != "__"}
    values |= {k: v for k, v in vars(owner).items() if k[:2] != "__" and k not in _NOT_VALUES}
    return {name: ascii(value) for name, value in values.items() if _is_plain(value)}


def _globals(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals(inner)


def _is_plain(value: Any) -> bool:
    """Lists and dicts are left out, as code often uses them to collect things."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | Namespace)
