"""Devices, their precision, and seeding."""

import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fslbench.support.errors import UserError
from fslbench.support.fingerprint import digest


def choose_device(name: str) -> torch.device:
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    chosen = {"auto": available[0], "cuda": "cuda:0"}.get(name, name)
    if chosen not in available:
        raise UserError(f"The device '{name}' is not available. Use auto, {', '.join(available)}.")
    return torch.device(chosen)


def to_device(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """On CUDA this does not wait for queued work. Unpinned memory is safe to reuse at once."""
    tensor = values if isinstance(values, torch.Tensor) else torch.from_numpy(values).contiguous()
    return tensor.to(device, non_blocking=device.type == "cuda")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def describe_hardware(device: torch.device) -> dict[str, str | int]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return {
        "device": device.type,
        "name": name,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
    }


@contextmanager
def true_float32() -> Iterator[None]:
    """Recent GPUs otherwise convolve float32 with a 10-bit mantissa."""
    cudnn: Any = torch.backends.cudnn
    conv, rnn = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    # The older switch sets both interfaces. If they disagree, `cudnn.flags` raises.
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = conv == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn


@contextmanager
def seeded(*purpose: object) -> Iterator[None]:
    """Seed the global generators for a purpose, and give the caller's states back afterwards."""
    seed = int(digest(*purpose)[:8], 16)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        random.seed(seed)
        np.random.seed(seed)
        # `torch.manual_seed` takes a millisecond to note the seed for GPUs that aren't there.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
