"""What a stage is fed: episodes or batches. Each draw is a function of the seed and its number."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from torch import Tensor

from fslbench.data.episodes import Episodes, Shape, distinct, images_of, sample, stream
from fslbench.data.parts import Part
from fslbench.methods.augmentation import augment
from fslbench.support.errors import UserError
from fslbench.tensors.devices import to_device
from fslbench.tensors.inputs import Inputs, make_task
from fslbench.tensors.task import Batch, TrainingTask


@dataclass(frozen=True)
class TrainingData:
    """The training classes. The harness keeps the unlabelled part's labels to itself."""

    part: Part
    inputs: Inputs
    characters: bool
    hidden: Part | None = None
    hidden_inputs: Inputs | None = None

    def augmented(self, inputs: Tensor, strength: float) -> Tensor:
        if not strength or len(self.inputs.shape) != 3:
            return inputs
        images = inputs.view(-1, *self.inputs.shape)
        return augment(images, strength, self.characters).view_as(inputs)


@dataclass(frozen=True)
class Episodic(Shape):
    """Each draw is a `TrainingTask` of `tasks` episodes."""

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
        for start in range(0, len(drawn), self.tasks):
            episodes = drawn[start : start + self.tasks]
            unlabelled = None
            if self.unlabelled and data.hidden and data.hidden_inputs:
                positions = self._unlabelled(data.hidden, episodes, same, random)
                unlabelled = change(data.hidden_inputs[positions])
            yield TrainingTask(
                **vars(make_task(data.inputs, episodes, change)),
                query_labels=to_device(episodes.query_labels, data.inputs.device),
                unlabelled=unlabelled,
                unlabelled_classes="same" if same else "other",
            )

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
    """Each draw is a `Batch`. An epoch holds every training image once."""

    size: int
    augment: float = 0.0
    unlabelled: int = 0  # images per batch, where the protocol hides labels
    # This share of a batch is rotated by k = 1 to 3 right angles; its labels rise by k * classes.
    turned: float = 0.0

    def check_data(self, part: Part, hidden: Part | None) -> None:
        _check_classes(part)
        if self.turned and part.rotations:
            raise UserError("Rotated images are already classes of this dataset. Set turned to 0.")

    def draw(self, data: TrainingData, seed: int, first: int, count: int) -> Iterator[Batch]:
        images, random = len(data.part), stream("training", seed, first)
        for number in range(first, first + count):
            epochs, places = np.divmod(number * self.size + np.arange(self.size), images)
            positions = np.concatenate(
                [_order(seed, int(e), images)[places[epochs == e]] for e in np.unique(epochs)]
            )
            unlabelled = None
            if self.unlabelled and data.hidden and data.hidden_inputs:
                chosen = random.integers(len(data.hidden), size=self.unlabelled)
                unlabelled = data.augmented(data.hidden_inputs[chosen], self.augment)
            inputs = data.augmented(data.inputs[positions], self.augment)
            labels = to_device(data.part.labels[positions], data.inputs.device)
            for rotation in range(1, 4) if self.turned else ():
                chosen_rows = slice(rotation - 1, round(self.turned * self.size), 3)
                inputs[chosen_rows] = inputs[chosen_rows].rot90(rotation, (2, 3))
                labels[chosen_rows] += rotation * len(data.part.classes)
            yield Batch(inputs, labels, unlabelled)


def _check_classes(part: Part) -> None:
    if len(part.classes) < 2:
        raise UserError(
            f"Training needs at least 2 training classes, and this split has {len(part.classes)}. "
            "Use a pretrained backbone (--method centroid --backbone timm:resnet18.a1_in1k), train "
            "on another dataset (--protocol test_on=YOURS), or add classes."
        )


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, images: int) -> np.ndarray:
    return stream("epoch", seed, epoch).permutation(images)
