"""Random changes to whole batches of images, on their device."""

import torch
from torch import Tensor
from torch.nn import functional


def augment(images: Tensor, strength: float, characters: bool) -> Tensor:
    """Change each of [count, channels, side, side] in its own way. Strength 1 is moderate."""

    def jitter(amount: float, *shape: int) -> Tensor:
        noise = torch.rand(len(images), *shape, device=images.device)
        return strength * amount * (2 * noise - 1)

    warp = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    if characters:
        warp += jitter(0.15, 2, 3)
        return _resample(images, warp, "bilinear")
    warp[..., 2] = jitter(0.22, 2)
    warp[:, 0, 0] = jitter(1).sign()
    # Whole pixels only: interpolation would blur the training images and not the test images.
    images = _resample(images, warp, "nearest")
    grey = images.mean(1, keepdim=True)
    saturated = torch.lerp(grey, images, 1 + jitter(0.4, 1, 1, 1))
    return torch.addcmul(jitter(0.6, 1, 1, 1), saturated, 1 + jitter(0.4, 1, 1, 1))


def _resample(images: Tensor, warp: Tensor, mode: str) -> Tensor:
    grid = functional.affine_grid(warp, list(images.shape), align_corners=False)
    # Clamping repeats the border, as padding_mode="border" would; MPS lacks that mode.
    edge = 1 - 1 / images.shape[-1]
    return functional.grid_sample(images, grid.clamp_(-edge, edge), mode, align_corners=False)
