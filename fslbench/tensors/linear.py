"""Matrix products as convolutions of one-pixel kernels: on AMD's CPUs, oneDNN far outruns MKL.

tests/test_d2gan.py holds them equal to `nn.Linear`.
"""

from torch import Tensor, nn
from torch.nn import functional


def quick_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as `functional.linear`, but faster for large inputs on some CPUs."""
    if not (inputs.is_cpu and inputs.numel()):
        return functional.linear(inputs, weight, bias)
    column = inputs.reshape(1, -1, 1, inputs.shape[-1]).permute(0, 3, 1, 2)
    outputs = functional.conv2d(column, weight[..., None, None], bias)
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class QuickLinear(nn.Linear):
    """The same as `nn.Linear`, but faster for large inputs on some CPUs."""

    def forward(self, inputs: Tensor) -> Tensor:
        return quick_linear(inputs, self.weight, self.bias)
