"""One scale to 8 bits for all of a dataset's float or high-bit-depth images."""

import math
from collections.abc import Sequence

import numpy as np

from fslbench.support.errors import UserError

Range = tuple[float, float]  # the values that become black and white
OUTLIERS = 0.005  # of a dataset's images, at either end
FEWEST_LEVELS, MOST_SPOILT = 4, 0.1


def span_of(values: np.ndarray) -> Range:
    """An image's range without its two end values, which may be a hot pixel or "no data"."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError("all its values are NaN or infinite")
    inner = finite[((finite > finite.min()) & (finite < finite.max())) | (finite == 0)]
    kept = inner if len(inner) and inner.min() < inner.max() else finite
    return float(kept.min()), float(kept.max())


def range_for(spans: Sequence[Range]) -> Range:
    """The usual range that holds these: 0 to 1, to 255, or to the top of some number of bits."""
    lows, highs = np.array(spans).T
    low = float(np.quantile(lows, OUTLIERS, method="lower"))
    high = float(np.quantile(highs, 1 - OUTLIERS, method="higher"))
    if 1 / 16 < high <= 1.05:
        white = 1.0
    elif high > 16:
        white = max(255, _power_of_two(high + 1) - 1)
    else:
        white = _power_of_two(high)
    black = -_power_of_two(-low)
    return black + 0.0, white if white > black else black + 1


def check_visible(spans: Sequence[Range], scale: Range) -> None:
    """Refuse a scale under which many images would be blank, or lose half of their range."""
    found = np.array(spans)
    varied = found[found[:, 0] < found[:, 1]]
    shown = np.diff(varied.clip(*scale))[:, 0]
    blank = 255 * shown / (scale[1] - scale[0]) < FEWEST_LEVELS
    spoilt = varied[blank | (shown < np.diff(varied)[:, 0] / 2)]
    if len(spoilt) > MOST_SPOILT * len(found):
        low, high = np.median(spoilt, axis=0)
        raise UserError(
            f"{len(spoilt)} of these images have values from about {low:g} to {high:g}, and would "
            f"be blank or cut off on the scale from {scale[0]:g} to {scale[1]:g} that all "
            "must share. Rescale them alike."
        )


def to_8_bits(values: np.ndarray, scale: Range) -> np.ndarray:
    black, white = scale
    shares = (np.nan_to_num(values.astype(np.float64), nan=black).clip(*scale) - black) / (
        white - black
    )
    return (255 * shares).round().astype(np.uint8)


def _power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 0.0
