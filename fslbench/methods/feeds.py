"""What a stage is fed: episodes or batches. Each draw is a function of the seed and its number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fslbench.data.episodes import Episodes, Shape, distinct, images_of, sample, stream
from fslbench.data.parts import Part
from fslbench.methods.augmentation import augment
from fslbench.support.errors import Skipped, UserError
from fslbench.tensors.devices import to_device
from fslbench.tensors.inputs import Inputs, make_task
from fslbench.tensors.task import Batch, TrainingTask

# A GPU gathers and augments the images of several steps with the kernels of one.
VALUES_DRAWN_AT_ONCE = {"cuda": 2**25}


@dataclass(frozen=True)
class TrainingData:
    """The training classes. The harness keeps the unlabelled part's labels to itself."""

    part: Part
    inputs: Inputs
    characters: bool
    hidden: Part | None = None
    hidden_inputs: Inputs | None = None

    def draws_at_once(self, images: int) -> int:
        budget = VALUES_DRAWN_AT_ONCE.get(self.inputs.device.type, 0)
        return max(1, budget // (images * math.prod(self.inputs.shape)))

    def augmented(self, inputs: Tensor, strength: float) -> Tensor:
        if not strength or len(self.inputs.shape) != 3:
            return inputs
        images = inputs.view(-1, *self.inputs.shape)
        return augment(images, strength, self.characters).view_as(inputs)


@dataclass(frozen=True)
class Episodic(Shape):
    """`Episodic(ways, shots, queries)` feeds a stage with `TrainingTask`s of `tasks` episodes."""

    tasks: int = 1
    augment: float = 0.0
    unlabelled: int = 0  # images per class, where the protocol hides labels

    def check_data(self, part: Part, hidden: Part | None) -> None:
        _check_classes(part)
        self.check(part, "--set train_")
        if hidden is None or not self.unlabelled:
            return
        if len(hidden.classes) < self.ways or hidden.counts.min() < self.unlabelled:
            raise UserError(
                f"Training needs {self.unlabelled} unlabelled images in each of {self.ways} "
                "classes, and the labelled share leaves fewer. Lower --protocol labelled."
            )

    def draw(self, data: TrainingData, seed: int, first: int, count: int) -> Iterator[TrainingTask]:
        random = stream("training", seed, first)
        change = partial(data.augmented, strength=self.augment)
        drawn = sample(data.part, self, count * self.tasks, random)
        same = data.hidden is None or data.hidden.classes == data.part.classes
        images = self.tasks * self.ways * (self.shots + self.queries + self.unlabelled)
        at_once = self.tasks * data.draws_at_once(images)
        for start in range(0, len(drawn), at_once):
            episodes = drawn[start : start + at_once]
            unlabelled = None
            if self.unlabelled and data.hidden and data.hidden_inputs:
                positions = self._unlabelled(data.hidden, episodes, same, random)
                unlabelled = change(data.hidden_inputs[positions])
            tasks = TrainingTask(
                **vars(replace(make_task(data.inputs, episodes, change), seeds=None)),
                query_labels=to_device(episodes.query_labels, data.inputs.device),
                unlabelled=unlabelled,
                unlabelled_classes="same" if same else "other",
            )
            yield from _divided(tasks, len(episodes) // self.tasks)

    def _unlabelled(
        self, hidden: Part, episodes: Episodes, same: bool, random: np.random.Generator
    ) -> np.ndarray:
        """Positions [episodes, u], shuffled so that their order gives no label away."""
        classes = episodes.classes
        if not same:
            classes = distinct(random.random(classes.shape), np.array(len(hidden.classes)))
        positions = images_of(hidden, classes, random.random((*classes.shape, self.unlabelled)))
        return random.permuted(positions.reshape(len(classes), -1), axis=1)


@dataclass(frozen=True)
class Batches:
    """Feeds a stage with `Batch`es of `size` images. An epoch holds every training image once."""

    size: int
    augment: float = 0.0
    unlabelled: int = 0  # images per batch, where the protocol hides labels
    # This share of a batch is rotated by k = 1 to 3 right angles; its labels rise by k * classes.
    turned: float = 0.0
    halved: int = 0  # so many first batches have half the width and height

    def check_data(self, part: Part, hidden: Part | None) -> None:
        _check_classes(part)
        if self.turned and part.rotations:
            raise Skipped(
                "Rotated images are already classes of this dataset. Choose a --pretraining "
                "without rotations, and leave pretrain_turned at 0."
            )

    def draw(self, data: TrainingData, seed: int, first: int, count: int) -> Iterator[Batch]:
        images, random = len(data.part), stream("training", seed, first)
        at_once = data.draws_at_once(self.size + self.unlabelled)
        for start in range(first, first + count, at_once):
            draws = min(at_once, first + count - start)
            epochs, places = np.divmod(start * self.size + np.arange(draws * self.size), images)
            positions = np.concatenate(
                [_order(seed, int(e), images)[places[epochs == e]] for e in np.unique(epochs)]
            )
            unlabelled = None
            if self.unlabelled and data.hidden and data.hidden_inputs:
                chosen = random.integers(len(data.hidden), size=draws * self.unlabelled)
                unlabelled = data.augmented(data.hidden_inputs[chosen], self.augment)
            inputs = data.augmented(data.inputs[positions], self.augment)
            labels = to_device(data.part.labels[positions], data.inputs.device)
            for number, batch in enumerate(
                _divided(Batch(inputs, labels, unlabelled), draws), start
            ):
                self._rotate(batch, len(data.part.classes))
                small = number < self.halved
                yield replace(batch, inputs=avg_pool2d(batch.inputs, 2)) if small else batch

    def _rotate(self, batch: Batch, classes: int) -> None:
        for rotation in range(1, 4) if self.turned else ():
            rows = slice(rotation - 1, round(self.turned * self.size), 3)
            batch.inputs[rows] = batch.inputs[rows].rot90(rotation, (2, 3))
            batch.labels[rows] += rotation * classes


def _divided[Draw: (Batch, TrainingTask)](draws: Draw, count: int) -> Iterator[Draw]:
    """Several draws that were made as one, each by itself."""
    pieces: dict[str, Any] = {
        name: value.chunk(count) for name, value in vars(draws).items() if isinstance(value, Tensor)
    }
    for index in range(count):
        yield replace(draws, **{name: each[index] for name, each in pieces.items()})


def _check_classes(part: Part) -> None:
    if len(part.classes) < 2:
        raise (UserError if part.classes else Skipped)(
            f"Training needs at least 2 training classes, and this split has {len(part.classes)}. "
            "Use a pretrained backbone (--method centroid --backbone timm:resnet18.a1_in1k), train "
            "on another dataset (--dataset OTHER --protocol test_on=YOURS), or add classes."
        )


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> np.ndarray:
    return stream("epoch", seed, epoch).permutation(images)
