"""The relation module. tests/test_metagan.py holds it to the paper's concatenated form."""

import torch
from torch import Tensor, nn

from fslbench_episodic.normalisation import SwitchableNorm

WIDTH = 64
SMALLEST_UNPADDED_MAP = 10


class RelationHead(nn.Module):
    """Scores every pair of a class's maps and an image's maps."""

    def __init__(self, shape: tuple[int, ...], hidden: int) -> None:
        super().__init__()
        padding = int(shape[-1] < SMALLEST_UNPADDED_MAP)
        # The first convolution of a concatenated pair is the sum of two convolutions, and so it
        # runs once for each image, not once for each pair.
        self.of_class = nn.Conv2d(shape[0], WIDTH, 3, padding=padding, bias=False)
        self.of_image = nn.Conv2d(shape[0], WIDTH, 3, padding=padding, bias=False)
        self.blocks = nn.Sequential()
        side = shape[-1]
        for block in range(2):
            if block:
                self.blocks.append(nn.Conv2d(WIDTH, WIDTH, 3, padding=padding, bias=False))
            side -= 2 * (1 - padding)
            window = min(2, side)
            side //= window
            self.blocks.extend([SwitchableNorm(WIDTH), nn.MaxPool2d(window), nn.ReLU(inplace=True)])
        self.score = nn.Sequential(
            nn.Linear(WIDTH * side**2, hidden), nn.ReLU(), nn.Linear(hidden, 1)
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, classes: Tensor, images: Tensor) -> Tensor:
        """[episodes, ways, c, h, w] and [episodes, m, c, h, w] give [episodes, m, ways]."""

        def halves(conv: nn.Module, maps: Tensor) -> Tensor:
            return conv(maps.flatten(0, 1)).permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])

        pairs = halves(self.of_image, images)[:, :, None] + halves(self.of_class, classes)[:, None]
        related = self.blocks(pairs.flatten(0, 2).permute(0, 3, 1, 2))
        return self.score(related.permute(0, 2, 3, 1).flatten(1)).view(pairs.shape[:3])
