"""What the runs of one sweep share in memory: plugins, data and pretrained backbones.

So a sweep reads them once, and all its runs see them as they were then.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

MOST_OF_A_KIND = 4
_sweep: ContextVar[str | None] = ContextVar("sweep", default=None)


@contextmanager
def sharing(sweep: str) -> Iterator[None]:
    """Work for a sweep of this name. A process holds the values of its latest sweep only."""
    token = _sweep.set(sweep)
    try:
        yield
    finally:
        _sweep.reset(token)


def shared[Value](kind: str, key: object, make: Callable[[], Value]) -> Value:
    """What `make` gave an earlier run of this sweep. It must be something that no run changes."""
    if (sweep := _sweep.get()) is None:
        return make()
    kept = _values(sweep)[kind]
    value: Value = kept.pop(key) if key in kept else make()
    kept[key] = value
    if len(kept) > MOST_OF_A_KIND:
        del kept[next(iter(kept))]
    return value


def forget() -> None:
    _values.cache_clear()


@lru_cache(maxsize=1)
def _values(sweep: str) -> dict[str, dict[object, Any]]:
    return defaultdict(dict)
