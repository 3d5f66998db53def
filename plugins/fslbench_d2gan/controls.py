"""Feature synthesis without a GAN. A generator should beat these before it is believed."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import fslbench
from fslbench_baselines import signed_power
from fslbench_d2gan.synthesis import Synthesis, SynthesisOptions, examples_in_turn


class JitterOptions(SynthesisOptions):
    spread: NonNegativeFloat = 1.0  # in standard deviations of the training classes' features


class Jitter(Synthesis):
    """`logreg` with synthetic features: each class mean plus Gaussian noise."""

    name = "jitter"
    options: JitterOptions

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        super().observe_base(features, labels)
        self.base_deviation = features.std(0)

    def synthesise(self, task: fslbench.Task, count: int) -> Tensor:
        noise = task.randn(1, count, len(self.base_deviation)) * self.base_deviation
        return task.class_means()[:, :, None] + self.options.spread * noise


class CalibrationOptions(SynthesisOptions):
    power: PositiveFloat = 1.0  # of Tukey's transform
    neighbours: PositiveInt = 4  # training classes that lend their statistics
    alpha: NonNegativeFloat = 0.21  # added to every entry of the covariance
    borrowed: NonNegativeFloat = 0.25  # the weight of each neighbour's mean, beside the example's
    rank: PositiveInt = 64  # leading directions kept of each training class's covariance


class DistributionCalibration(Synthesis):
    """`logreg` with features drawn from the nearest training classes (Yang et al., ICLR 2021)."""

    name = "dc"
    options: CalibrationOptions

    def observe_base(self, features: Tensor, labels: Tensor) -> None:
        features = signed_power(features, self.options.power)
        super().observe_base(features, labels)
        classes = features[labels.argsort(stable=True)].split(labels.bincount().tolist())
        self.means = torch.stack([members.mean(0) for members in classes])
        self.roots = torch.nn.utils.rnn.pad_sequence(list(map(self._root, classes)), True)

    def _root(self, members: Tensor) -> Tensor:
        """R [rank, width], such that R'R is the class's covariance in its leading directions."""
        deviations = (members - members.mean(0)) / max(1, len(members) - 1) ** 0.5
        _, directions = torch.linalg.eigh((deviations @ deviations.T).cpu())
        return directions[:, -self.options.rank :].T.to(members.device) @ deviations

    def classify(self, task: fslbench.Task) -> Tensor:
        return super().classify(task.map(lambda values: signed_power(values, self.options.power)))

    def synthesise(self, task: fslbench.Task, count: int) -> Tensor:
        options, lenders = self.options, min(self.options.neighbours, len(self.means))
        distances = fslbench.squared_distances(task.support, self.means)
        nearest = distances.topk(lenders, largest=False).indices  # [episodes, n, lenders]
        borrowed = options.borrowed * self.means[nearest].sum(2)
        centres = (task.support + borrowed) / (1 + options.borrowed * lenders)
        roots = self.roots[nearest].flatten(2, 3) / lenders**0.5
        roots = torch.nn.functional.pad(roots, (0, 0, 0, 1), value=options.alpha**0.5)
        episodes, examples, rounds = examples_in_turn(task, count)
        noise = task.randn(centres.shape[1], int(rounds.max()) + 1, roots.shape[2])
        return (centres[:, :, None] + noise @ roots)[episodes, examples, rounds]

    @classmethod
    def recipe(cls, name: str, setting: fslbench.Setting) -> dict[str, Any]:
        if name == "paper":
            own = {"power": 0.5, "neighbours": 2, "borrowed": 1, "fakes": 750}
            return super().recipe(name, setting) | own
        # More examples need less help.
        scaled = {"borrowed": 0.25 / setting.shots**2, "alpha": 0.21 / setting.shots**2}
        return super().recipe(name, setting) | scaled
