"""Linear layers arranged for speed. tests/test_d2gan.py holds them equal to `nn.Linear`."""

from torch import Tensor, nn
from torch.nn.functional import conv2d


class PairLinear(nn.Module):
    """A linear layer on the concatenation of two inputs.

    Each input gets its own product and the two broadcast, so a prototype is multiplied once
    however many noise vectors it meets.
    """

    def __init__(self, first: int, second: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(first, outputs), nn.Linear(second, outputs, bias=False)
        bound = (first + second) ** -0.5  # as one layer of that width would start
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.first(first) + self.second(second)


class ConvLinear(nn.Linear):
    """Computed as a convolution of one-pixel kernels: on AMD CPUs, oneDNN far outruns MKL."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu:
            return super().forward(inputs)
        column = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        outputs = conv2d(column, self.weight[..., None, None], self.bias)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)
