"""Second derivatives on Apple's GPUs."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode


class PoolingWithIndices(TorchFunctionMode):
    """On MPS, plain max pooling has a kernel of its own, whose gradient has no derivative."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.max_pool2d:
            return functional.max_pool2d_with_indices(*args, **kwargs or {})[0]
        return func(*args, **kwargs or {})
