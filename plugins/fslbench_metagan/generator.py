"""The task encoder and the image generator."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

import fslbench

NOISE = 100
SLOPE = 0.2
SAMPLE_DROPOUT = 0.1


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(conv.weight, SLOPE)
    return conv


class TaskEncoder(nn.Module):
    """From support images [episodes, n, ...] to one vector a task, [episodes, 4 * width + 1]."""

    def __init__(self, shape: tuple[int, ...], width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise((shape[0], width, 2 * width, 4 * width)):
            for layer in range(depth):
                stride = 2 if layer == depth - 1 else 1
                conv = _conv(outputs if layer else inputs, outputs, stride=stride)
                self.layers.extend([conv, nn.LeakyReLU(SLOPE)])
        flat = 4 * width * math.ceil(shape[-1] / 8) ** 2
        self.layers.extend([nn.Flatten(), nn.Linear(flat, 4 * width), nn.LeakyReLU(SLOPE)])

    def forward(self, support: Tensor) -> Tensor:
        codes = self.layers(support.flatten(0, 1)).unflatten(0, support.shape[:2])
        kept = torch.ones_like(codes[..., :1])
        if self.training:
            kept[:, 1:].bernoulli_(1 - SAMPLE_DROPOUT)  # The first always stays.
        count = kept.sum(1)
        # As a logarithm, a count of 100 does not swamp the other inputs.
        return torch.cat([(codes * kept).sum(1) / count, count.log()], dim=1)


class Upsampling(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int) -> None:
        super().__init__()
        self.conv, self.shortcut = _conv(inputs, outputs), _conv(inputs, outputs, 1)
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        changed = self.conv(functional.interpolate(functional.leaky_relu(maps, SLOPE), self.side))
        return (changed + functional.interpolate(self.shortcut(maps), self.side)) / 2


class ImageGenerator(nn.Module):
    """Makes images that resemble a task's, but belong to none of its classes."""

    def __init__(self, context: fslbench.Context, width: int, encoder_depth: int) -> None:
        super().__init__()
        channels, size = context.shape[0], context.shape[-1]
        self.encoder = TaskEncoder(context.shape, width, encoder_depth)
        sides = [math.ceil(size / 2**halvings) for halvings in range(4, -1, -1)]
        widths = [8 * width, 8 * width, 4 * width, 2 * width, channels]
        self.decoder = nn.Sequential(
            nn.Linear(4 * width + 1 + NOISE, widths[0] * sides[0] ** 2),
            nn.Unflatten(1, (widths[0], sides[0], sides[0])),
            *(
                Upsampling(*pair, side)
                for pair, side in zip(pairwise(widths), sides[1:], strict=True)
            ),
        )
        self.mean = nn.Buffer(torch.tensor(context.mean)[:, None, None])
        self.std = nn.Buffer(torch.tensor(context.std)[:, None, None])
        self.to(memory_format=torch.channels_last)

    def forward(self, task: fslbench.Task, count: int) -> Tensor:
        """Normalised images [episodes, count, channels, size, size]."""
        code = self.encoder(task.support)[:, None].expand(-1, count, -1)
        inputs = torch.cat([code, task.randn(count, NOISE).to(code)], dim=2)
        # An untrained generator starts at the average pixel.
        pixels = torch.sigmoid(self.decoder(inputs.flatten(0, 1)) + self.mean.logit(1e-2))
        return ((pixels - self.mean) / self.std).unflatten(0, inputs.shape[:2])
