"""Options' values as users type them."""

import json
from collections.abc import Mapping
from typing import Any


def spelled(values: Mapping[str, Any]) -> str:
    """Options as a user would type them."""
    return ", ".join(f"{key}={spelled_value(value)}" for key, value in sorted(values.items()))


def spelled_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def equal(value: Any, wanted: Any) -> bool:
    """Whether a stored value is the wanted one, which may be text as typed: `false`, `1e-3`."""
    if isinstance(wanted, str) and not isinstance(value, str):
        try:
            wanted = json.loads(wanted.lower().replace("none", "null"))
        except ValueError:
            return False
    return bool(value == wanted)
