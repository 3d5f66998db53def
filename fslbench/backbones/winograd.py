"""A 3 × 3 convolution in a quarter of the multiplications (Lavin and Gray 2016, F(4×4, 3×3)).

It is made of matrix products, so autograd gives its gradients. tests/test_speed_tricks.py holds
it equal to torch's convolution.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn

TILE, WINDOW = 4, 6  # a tile of 4 × 4 outputs comes from a window of 6 × 6 inputs
LARGEST_MAP, SMALLEST_BATCH, FEWEST_CHANNELS = 8, 48, 32
# The paper's three matrices: Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A, for a window d and a kernel g.
B_T = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
G_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
A_T = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def pays(conv: nn.Conv2d, maps: Tensor) -> bool:
    """Whether it trains faster: in float32 on an AVX2 CPU, for many small maps that fill tiles."""
    count, _, side, other_side = maps.shape
    if not maps.is_cpu or maps.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    geometry = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    products = (WINDOW * math.ceil(side / TILE)) ** 2
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX2"
        and geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and conv.in_channels >= FEWEST_CHANNELS
        and count >= SMALLEST_BATCH
        and side == other_side <= LARGEST_MAP
        and products < 0.43 * (3 * side) ** 2
    )


def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """Maps [count, inputs, side, side] and weights [outputs, inputs, 3, 3], with padding 1."""
    count, inputs, side, _ = maps.shape
    outputs, tiles = len(weight), math.ceil(side / TILE)
    to_windows, to_kernels, to_pixels = _transforms(side)
    kernels = to_kernels @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    kernels = kernels.view(WINDOW, 1, WINDOW, -1).expand(-1, tiles, -1, -1)
    kernels = kernels.reshape(-1, inputs, outputs)
    windows = _both_sides(to_windows, maps.permute(2, 3, 0, 1)).view(len(kernels), -1, inputs)
    pixels = _both_sides(to_pixels, windows @ kernels).view(side, side, count, outputs)
    return pixels.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _both_sides(matrix: Tensor, values: Tensor) -> Tensor:
    """M X Mᵀ on the two leading dimensions: [n, n, ...] gives [m, m, rest], for M [m, n]."""
    new, old = matrix.shape
    rows = (matrix @ values.reshape(old, -1)).view(new, old, -1)
    return torch.bmm(matrix.expand(new, -1, -1), rows)


@cache
def _transforms(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Bᵀ and Aᵀ, repeated for each tile along a side, and G for both sides of a kernel."""
    tiles = math.ceil(side / TILE)
    to_windows = torch.zeros(WINDOW, tiles, TILE * tiles + 2)
    to_pixels = torch.zeros(TILE * tiles, WINDOW, tiles)
    for tile in range(tiles):
        start = TILE * tile
        to_windows[:, tile, start : start + WINDOW] = torch.tensor(B_T)
        to_pixels[start : start + TILE, :, tile] = torch.tensor(A_T)
    g = torch.tensor(G_TIMES_24) / 24
    # The padding is zero, so its columns can go.
    return to_windows[..., 1 : side + 1].flatten(0, 1), g.kron(g), to_pixels[:side].flatten(1)
