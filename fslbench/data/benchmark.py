"""A dataset under a protocol: what a method trains on, and the episodes that score it."""

import re
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fslbench.data.episodes import Episodes, Shape, sample, sample_without_reuse, stream
from fslbench.data.loading import Data, find_dataset, load, preprocessing_for
from fslbench.data.parts import Part
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Protocol, Request
from fslbench.specs.spec import AUTOMATIC
from fslbench.support.console import say
from fslbench.support.errors import UserError, listed
from fslbench.support.fingerprint import digest

if TYPE_CHECKING:
    from fslbench.backbones.base import Backbone

# Names such as "7", "b" or "class12" mean different things in different datasets.
PLACEHOLDER = re.compile(r"\D*\d{1,4}|[A-Za-z]")


class Benchmark:
    """Building one decodes the data, and refuses a protocol that the data can't serve."""

    def __init__(
        self, request: Request, registry: Registry, backbone: "type[Backbone] | None" = None
    ) -> None:
        self.request, protocol = request, request.protocol
        self.shape = Shape(request.ways, request.shots, request.queries)
        dataset = find_dataset(request.dataset, registry)
        self._usual_size = preprocessing_for(dataset, backbone, Protocol()).size
        self.preprocessing = preprocessing_for(dataset, backbone, protocol)
        self.data = self.target = load(dataset, request.source, request.split, self.preprocessing)
        if protocol.test_on:
            other = find_dataset(protocol.test_on, registry)
            self.target = load(other, protocol.test_source, protocol.test_split, self.preprocessing)
            if self.target.store.inputs.shape[1:] != self.data.store.inputs.shape[1:]:
                raise UserError(f"{other.name} and {dataset.name} hold different kinds of input.")
        self.train, self.val = self.data.parts["train"], self.data.parts["val"]
        self.unlabelled: Part | None = None
        if protocol.labelled < 1:
            hidden = self.train.hide_labels(protocol.labelled, protocol.labelled_level)
            self.train, self.unlabelled = hidden
        self.scored = self.target.parts[request.on]
        self._check_sizes()
        self._check_unseen()

    @cached_property
    def episodes(self) -> Episodes:
        request, random = self.request, stream("episodes", self.request.on)
        if request.protocol.reuse_images:
            imbalance = request.protocol.imbalance
            return sample(self.scored, self.shape, request.episodes, random, imbalance)
        episodes = sample_without_reuse(self.scored, self.shape, request.episodes, random)
        if len(episodes) < request.episodes:
            say(f"The images last for {len(episodes)} episodes that reuse none.")
        return episodes

    @property
    def preprocessing_id(self) -> str:
        return digest(asdict(self.preprocessing))

    @property
    def training_id(self) -> str:
        """A hash of all the data that training sees. No test image is part of it."""
        parts = [part.fingerprint for part in (self.train, self.val, self.unlabelled) if part]
        level = self.request.protocol.labelled_level
        return digest(parts, level, self.preprocessing_id, self.data.dataset.characters)

    @property
    def departures(self) -> dict[str, Any]:
        """The protocol options that differ from the usual, with names in place of paths."""
        protocol = self.request.protocol
        chosen = protocol.model_dump(exclude_defaults=True, exclude={"test_source"})
        if protocol.image_size == self._usual_size:
            del chosen["image_size"]
        if protocol.test_on:
            chosen |= {"test_on": self.target.dataset.name, "test_split": self.target.split.name}
        return chosen

    def _check_sizes(self) -> None:
        self.shape.check(self.scored)
        if self.target.split.name == AUTOMATIC:
            # Only a hash decides which part a small class falls in, so it is refused in any.
            whole = Part("image", self.target.store, self.target.store.rows_by_class)
            self.shape.check(whole)
        spare = int(self.scored.counts.min()) - self.shape.shots
        if self.request.protocol.imbalance and spare < 2 * self.shape.queries:
            raise UserError(
                "Imbalanced queries need room for twice the usual number in a class, and the "
                f"smallest has {spare} images to spare. Use --queries {max(1, spare // 2)}."
            )

    def _check_unseen(self) -> None:
        """A model is never scored on a class that it was trained or selected on."""
        seen_parts = ["train"] if self.request.on == "val" else ["train", "val"]
        seen = [self.data.parts[part] for part in seen_parts]
        if repeated := _classes_among(self.target, self.scored, self.data, seen):
            raise UserError(
                f"{len(repeated)} {self.scored.name} classes of {self.target.dataset.name} are "
                f"also training or validation classes, by name or by their images: "
                f"{listed(repeated, 5)}. Use a split that keeps them apart."
            )


def _classes_among(target: Data, scored: Part, data: Data, seen: list[Part]) -> list[str]:
    same_dataset = target.dataset.name == data.dataset.name
    names = {
        name.casefold()
        for part in seen
        for name in part.rows_by_class
        if target is not data and (same_dataset or not PLACEHOLDER.fullmatch(name))
    }
    pixels = np.concatenate([data.store.identities[part.rows] for part in seen])
    repeats = np.isin(target.store.identities, pixels)
    return [
        name
        for name, rows in scored.rows_by_class.items()
        if name.casefold() in names or repeats[rows].mean() >= 0.5
    ]
