"""Replays a part of a training step, such as a forward and backward pass, from a CUDA graph.

A small network's step is hundreds of short kernels, and launching them takes longer than running
them. The optimiser stays outside that graph, so any optimiser and schedule work.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fslbench.support.console import warn

WARM_UP_STEPS = 3  # in which cuDNN and cuBLAS set themselves up
Backward = Callable[[Any], Tensor]  # from a draw to its loss; it leaves the gradients in `.grad`


class CudaGraph:
    """Runs a function on a stream of its own, and can record its kernels."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)

    def run(self, function: Callable[[], Tensor]) -> Tensor:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            result = function()
        usual.wait_stream(self._stream)
        return result

    def record(self, function: Callable[[], Tensor]) -> Tensor:
        """Run it once. Each `replay` then fills the same tensors again."""
        self._graph = torch.cuda.CUDAGraph()

        def capture() -> Tensor:
            mode = "thread_local"  # A Dask worker has other threads.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode=mode):
                return function()

        result = self.run(capture)
        self.replay()  # Capturing computes nothing.
        return result

    def replay(self) -> None:
        self._graph.replay()


GRAPHS: dict[str, type[CudaGraph]] = {"cuda": CudaGraph}


def replayed(backward: Backward, parameters: list[nn.Parameter], device: torch.device) -> Backward:
    """The same work from a graph, where the device has graphs."""
    return Replayed(backward, parameters, device) if device.type in GRAPHS else backward


class Replayed:
    """A `Backward` that does what another does, from a graph once it is warm."""

    def __init__(
        self, backward: Backward, parameters: list[nn.Parameter], device: torch.device
    ) -> None:
        self._backward, self._parameters = backward, parameters
        self._graph: CudaGraph | None = GRAPHS[device.type](device)
        self._calls, self._shapes = 0, {"": torch.Size()}

    def __call__(self, draw: Any) -> Tensor:
        shapes = {name: tensor.shape for name, tensor in _tensors(draw).items()}
        self._calls = self._calls + 1 if shapes == self._shapes else 1
        self._shapes = shapes
        if self._graph is None:
            return self._backward(draw)
        if self._calls <= WARM_UP_STEPS:
            return self._graph.run(lambda: self._backward(draw))
        if self._calls == WARM_UP_STEPS + 1:
            return self._record(self._graph, draw)
        for name, tensor in self._inputs.items():
            tensor.copy_(getattr(draw, name))
        self._graph.replay()
        for parameter, grad in zip(self._parameters, self._grads, strict=True):
            parameter.grad = grad
        return self._loss.clone()

    def _record(self, graph: CudaGraph, draw: Any) -> Tensor:
        self._inputs = {name: value.clone() for name, value in _tensors(draw).items()}
        try:
            self._loss = graph.record(lambda: self._backward(replace(draw, **self._inputs)))
        except RuntimeError as error:
            warn(f"Training goes on without a CUDA graph: {str(error).splitlines()[0]}")
            self._graph = None
            return self._backward(draw)
        self._grads = [parameter.grad for parameter in self._parameters]
        return self._loss.clone()


def _tensors(draw: Any) -> dict[str, Tensor]:
    return {name: value for name, value in vars(draw).items() if isinstance(value, Tensor)}
