"""Counts the bytes that tensors hold. Unlike a process's size, that is the same in any process."""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode


class Meter(TorchDispatchMode):
    """The bytes in the tensors made so far that still live: now, and at each kind of operation."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live = 0
        self.peaks: Counter[Any] = Counter()
        self._known: set[int] = set()

    def megabytes_with(self, module: nn.Module) -> float:
        """The peak, with a module's weights."""
        held = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
        return round((max(self.peaks.values(), default=0) + held) / 1e6, 2)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        given = set(map(id, _storages(args)))
        for storage in _storages(result if isinstance(result, tuple | list) else [result]):
            if id(storage) not in given and id(storage) not in self._known:
                self._known.add(id(storage))
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peaks[func] = max(self.peaks[func], self.live)
        return result

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes seconds.

    def _free(self, storage: int, size: int) -> None:
        self._known.discard(storage)
        self.live -= size


def _storages(values: Sequence[Any]) -> list[torch.UntypedStorage]:
    tensors = (each for each in values if isinstance(each, torch.Tensor))
    return [each.untyped_storage() for each in tensors if each.layout == torch.strided]
