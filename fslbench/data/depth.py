"""One scale to 8 bits for all of a dataset's float or high-bit-depth images."""

import math
from collections.abc import Sequence

import numpy as np

from fslbench.support.errors import UserError

Range = tuple[float, float]  # the values that become black and white
OUTLIERS = 0.005  # of an image's pixels, and of a dataset's images, at either end
FEWEST_LEVELS = 4


def span_of(values: np.ndarray) -> Range:
    """An image's lowest and highest values, apart from a few odd pixels."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError("all its values are NaN or infinite")
    low, high = np.quantile(finite, [OUTLIERS, 1 - OUTLIERS], method="nearest")
    return float(low), float(high)


def range_for(spans: Sequence[Range]) -> Range:
    """The usual range that holds these: 0 to 1, to 255, or to the top of some number of bits."""
    lows, highs = np.array(spans).T
    low = float(np.quantile(lows, OUTLIERS, method="higher"))
    high = float(np.quantile(highs, 1 - OUTLIERS, method="lower"))
    if 1 / 16 < high <= 1.05:
        white = 1.0
    elif high > 16:
        white = max(255, _power_of_two(high + 1) - 1)
    else:
        white = _power_of_two(high)
    black = -_power_of_two(-low)
    return black + 0.0, white if white > black else black + 1


def check_visible(spans: Sequence[Range], scale: Range) -> None:
    """Refuse a scale under which most images would be blank."""
    found = np.array(spans)
    varied = found[found[:, 0] < found[:, 1]]
    levels = 255 * np.diff(varied.clip(*scale)) / (scale[1] - scale[0])
    if len(varied) and np.median(levels) < FEWEST_LEVELS:
        low, high = np.median(varied, axis=0)
        raise UserError(
            f"Most of these images have values from {low:g} to {high:g}, and would be blank on the "
            f"scale from {scale[0]:g} to {scale[1]:g} that all must share. Rescale them to 8 bits."
        )


def to_8_bits(values: np.ndarray, scale: Range) -> np.ndarray:
    black, white = scale
    shares = (np.nan_to_num(values.astype(np.float64), nan=black).clip(*scale) - black) / (
        white - black
    )
    return (255 * shares).round().astype(np.uint8)


def _power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 0.0
