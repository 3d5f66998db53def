"""Intervals and paired tests on accuracies [trainings, episodes]."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtridf, stdtrit

from fslbench.results.influence import image_variance

LEVEL = 0.05
FREEDOM_OF_IMAGES = 30  # about that of a few dozen images, the least that can be scored
NEGLIGIBLE = 1e-20  # a variance that is only rounding
Scores = Mapping[Any, Sequence[float]]  # each independent training's accuracy in each episode


@dataclass(frozen=True)
class Estimate:
    """A mean, its squared standard error, and the degrees of freedom of that error."""

    mean: float
    variance: float
    freedom: float

    @property
    def ci95(self) -> float | None:
        """Student's half-width, or None where one episode allows none."""
        if not self.freedom:
            return None
        return float(stdtrit(self.freedom, 1 - LEVEL / 2)) * math.sqrt(self.variance)

    @property
    def p_value(self) -> float | None:
        """Two-sided, against a mean of zero."""
        if not self.freedom:
            return None
        if not self.variance:
            return float(self.mean == 0)
        return float(2 * stdtr(self.freedom, -abs(self.mean) / math.sqrt(self.variance)))


def estimate(scores: np.ndarray) -> Estimate:
    """The mean of [trainings, episodes]. With several trainings, their spread counts too."""
    return _combine(float(scores.mean()), scores.mean(0), [scores])


def difference(first: Scores, second: Scores) -> Estimate:
    """First minus second, paired by episode, and by training where both have the same keys."""
    ours, theirs = as_matrix(first), as_matrix(second)
    if first.keys() == second.keys():
        return estimate(ours - theirs)
    by_episode = ours.mean(0) - theirs.mean(0)
    return _combine(float(by_episode.mean()), by_episode, [ours, theirs])


def with_images(score: Estimate, influence: np.ndarray, images: float = math.inf) -> Estimate:
    """An estimate that also counts which images the dataset happens to hold."""
    # Even where all `images` were answered rightly, one more might not have been.
    of_images = max(image_variance(influence), (100 / images) ** 2)
    if not score.freedom or of_images < NEGLIGIBLE:
        return score
    return _weighted(score.mean, [score.variance, of_images], [score.freedom, FREEDOM_OF_IMAGES])


def as_matrix(scores: Scores) -> np.ndarray:
    return np.array([scores[seed] for seed in sorted(scores)], dtype=float)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted for being looked at together (Holm 1979)."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    adjusted: list[float] = np.maximum.accumulate(scaled).clip(max=1)[order.argsort()].tolist()
    return adjusted


def tukey(p_value: float, rows: int) -> float:
    """A pair's p-value, allowing for it being the best and the worst of some equal rows."""
    spread = -math.sqrt(2) * ndtri(p_value / 2)
    highest, step = np.linspace(-8, 8, 321, retstep=True)
    within = (ndtr(highest) - ndtr(highest - spread)) ** (rows - 1)
    return float(
        1 - rows * step * (np.exp(-(highest**2) / 2) * within).sum() / math.sqrt(2 * math.pi)
    )


def worst_share(scores: np.ndarray, share: float = 0.05) -> float:
    """The mean of each seed's worst episodes."""
    return float(np.sort(scores, axis=1)[:, : math.ceil(share * scores.shape[1])].mean())


def _combine(mean: float, by_episode: np.ndarray, groups: list[np.ndarray]) -> Estimate:
    """Treat seeds and episodes as crossed random effects.

    The noise of a seed within one episode shows in the spread of seeds and in that of episodes.
    It is taken out of the latter, so that it counts once.
    """
    mean = mean if mean**2 >= NEGLIGIBLE else 0.0  # Equal scores tie, however they were summed.
    episodes = len(by_episode)
    if episodes < 2:
        return Estimate(mean, 0, 0)
    between_episodes, parts = float(by_episode.var(ddof=1)), []
    for scores in groups:
        if (seeds := len(scores)) > 1:
            parts.append((float(scores.mean(1).var(ddof=1)) / seeds, seeds - 1))
            residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
            between_episodes -= float((residuals**2).sum()) / ((seeds - 1) * (episodes - 1) * seeds)
    of_episodes = max(0, between_episodes) / episodes
    of_seeds = sum(part for part, _ in parts)
    if of_seeds < NEGLIGIBLE:
        return Estimate(mean, of_episodes * (of_episodes >= NEGLIGIBLE), episodes - 1)
    # Two sets of seeds combine as in Welch's test.
    seed_freedom = of_seeds**2 / sum(part**2 / freedom for part, freedom in parts)
    return _weighted(mean, [of_seeds, of_episodes], [seed_freedom, episodes - 1])


def _weighted(mean: float, variances: list[float], freedoms: list[float]) -> Estimate:
    """Cochran and Cox's rule. Satterthwaite's finds too many differences with few seeds."""
    critical = stdtrit(freedoms, 1 - LEVEL / 2) @ variances / sum(variances)
    return Estimate(mean, sum(variances), float(stdtridf(1 - LEVEL / 2, critical)))
