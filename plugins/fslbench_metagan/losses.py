"""The classifier as a discriminator: an extra "fake" outcome has its logit fixed at 0."""

from torch import Tensor
from torch.nn.functional import softplus


def judged_real(logits: Tensor) -> Tensor:
    """The mean of -log P(any real class), for logits [..., ways]."""
    return softplus(-logits.logsumexp(-1)).mean()


def judged_fake(logits: Tensor) -> Tensor:
    """The mean of -log P(fake), for logits [..., ways]."""
    return softplus(logits.logsumexp(-1)).mean()


def feature_matching(real: Tensor, fake: Tensor) -> Tensor:
    """The squared distance of each episode's mean features, from [episodes, images, width]."""
    return (real.mean(1) - fake.mean(1)).square().sum(1).mean()
