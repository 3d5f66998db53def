"""Weights on disk, as safetensors, which can't run code."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor, nn

from fslbench.support.errors import UserError
from fslbench.support.fingerprint import digest

WEIGHTS = "weights.safetensors"


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of a module's state on the CPU."""
    return {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}


def weights_digest(module: nn.Module) -> str:
    return digest(save(snapshot(module)))


def same_weights(first: nn.Module, second: nn.Module) -> bool:
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Written by Python, so that a full disk is an ordinary OSError.
    path.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}))


def restore(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load all of a state into a module, or refuse it."""
    for name, value in state.items():
        # Tensors that a method stored on itself after it was built, such as a base mean.
        if "." not in name and getattr(module, name, None) is None:
            setattr(module, name, value)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"The saved weights are those of another network: {reason}") from None


def load_weights(module: nn.Module, folder: Path) -> None:
    restore(module, load_file(folder / WEIGHTS))


def save_weights(module: nn.Module, folder: Path) -> None:
    write_tensors(folder / WEIGHTS, snapshot(module))
