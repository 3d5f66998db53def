"""The options that `fslbench tune` searches."""

from collections.abc import Collection
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from fslbench.methods.method import Method
from fslbench.methods.options import options_class
from fslbench.specs.request import from_text
from fslbench.specs.tuning import Between, Space
from fslbench.support.errors import UserError, unknown


def space_of(method: type[Method], narrowed: Space, fixed: Collection[str] = ()) -> Space:
    """The spaces of a method's bases, then its own, then a suite's. `fixed` options stay out."""
    declared: dict[str, Any] = {}
    for base in reversed(method.__mro__):
        declared |= vars(base).get("search_space", {})
    return {
        key: _checked(method, key, values)
        for key, values in (declared | narrowed).items()
        if values is not None and key not in fixed
    }


def takes_whole_numbers(method: type[Method], key: str) -> bool:
    annotation = options_class(method).model_fields[key].annotation
    kinds = get_args(annotation) or [annotation]
    return int in kinds and float not in kinds


def _checked(method: type[Method], key: str, values: Any) -> Between | list[Any]:
    """Refuse now what would fail in a trial."""
    options, kind = options_class(method), f"{method.name} option to search"
    if key not in options.model_fields:
        raise unknown(kind, key, options.model_fields)
    try:
        values = TypeAdapter[Any](Between | list[Any]).validate_python(values)
    except ValidationError:
        values = []
    if not values:
        raise UserError(f"The search space of '{key}' must be a Between, or a list of choices.")
    ends = [values.low, values.high] if isinstance(values, Between) else values
    typed = [from_text(options, {key: each}, kind).model_dump(mode="json")[key] for each in ends]
    return values if isinstance(values, Between) else typed
