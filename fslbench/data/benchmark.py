"""A dataset under a protocol: what a method trains on, and the episodes that score it."""

from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fslbench.data.episodes import Episodes, Shape, sample, sample_without_reuse, stream
from fslbench.data.loading import find_dataset, load, preprocessing_for
from fslbench.data.overlap import refuse_seen_classes
from fslbench.data.parts import Part
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Protocol, Request
from fslbench.specs.spec import AUTOMATIC
from fslbench.support.console import say
from fslbench.support.errors import UserError, counted
from fslbench.support.fingerprint import digest
from fslbench.support.memo import shared
from fslbench.support.memory import available_memory, gigabytes

if TYPE_CHECKING:
    from fslbench.backbones.base import Backbone

BYTES_PER_PLACE = 100  # for an image in an episode, while episodes are drawn and scores added up
ASKED_OF_DATA = (
    *("dataset", "source", "split", "plugins"),
    *("ways", "shots", "queries", "episodes", "on", "protocol"),
)


class Benchmark:
    """Building one decodes the data, and refuses a protocol that the data can't serve."""

    def __init__(
        self, request: Request, registry: Registry, backbone: "type[Backbone] | None" = None
    ) -> None:
        self.request, protocol = request, request.protocol
        self.shape = Shape(request.ways, request.shots, request.queries)
        dataset = find_dataset(request.dataset, registry, protocol)
        self._usual_size = preprocessing_for(dataset, backbone, Protocol()).size
        self.preprocessing = preprocessing_for(dataset, backbone, protocol)
        self.data = self.target = load(dataset, request.source, request.split, self.preprocessing)
        if protocol.test_on:
            other = find_dataset(protocol.test_on, registry, protocol)
            self.target = load(other, protocol.test_source, protocol.test_split, self.preprocessing)
            if self.target.store.inputs.shape[1] != self.data.store.inputs.shape[1]:
                raise UserError(f"{other.name} and {dataset.name} hold different kinds of input.")
        self.train, self.val = self.data.parts["train"], self.data.parts["val"]
        self.unlabelled: Part | None = None
        if protocol.labelled < 1:
            hidden = self.train.hide_labels(protocol.labelled, protocol.labelled_level)
            self.train, self.unlabelled = hidden
        self.scored = self.target.parts[request.on]
        copies = sum(map(len, self.target.store.rows_by_class.values()))
        if copies := copies - sum(map(len, self.target.rows_by_class.values())):
            say(f"Left out {counted(copies, 'near-duplicate')}. `fslbench data` lists them.")
        self._check_sizes()
        seen = [self.data.parts[part] for part in ("train", "val") if part != request.on]
        same_dataset = self.target.dataset.name == dataset.name
        refuse_seen_classes(self.scored, seen, same_dataset, protocol.namesakes)

    @classmethod
    def of(
        cls, request: Request, registry: Registry, backbone: "type[Backbone] | None"
    ) -> "Benchmark":
        """One for all the runs of a sweep that differ only in their method."""
        key = tuple(getattr(request, name) for name in ASKED_OF_DATA), backbone
        return shared("benchmarks", key, lambda: cls(request, registry, backbone))

    @cached_property
    def episodes(self) -> Episodes:
        request, random = self.request, stream("episodes", self.request.on)
        if request.protocol.reuse_images:
            imbalance = request.protocol.imbalance
            return sample(self.scored, self.shape, request.episodes, random, imbalance)
        episodes = sample_without_reuse(self.scored, self.shape, request.episodes, random)
        if len(episodes) < request.episodes:
            say(f"The images last for {counted(len(episodes), 'episode')} that reuse none.")
        return episodes

    @cached_property
    def episodes_id(self) -> str:
        return self.episodes.fingerprint(self.scored)

    @cached_property
    def preprocessing_id(self) -> str:
        """Of what was asked for. How the copy was stored and scaled follows from its pixels."""
        return digest({k: v for k, v in asdict(self.preprocessing).items() if k != "pixel_range"})

    @cached_property
    def training_id(self) -> str:
        """A hash of all the data that training sees. No test image is part of it."""
        parts = [part.fingerprint for part in (self.train, self.val, self.unlabelled) if part]
        level = self.request.protocol.labelled_level
        stored = self.data.store.inputs.shape[1:]
        return digest(parts, level, stored, self.preprocessing_id, self.data.dataset.characters)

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

    @property
    def source_size(self) -> int | None:
        """The median short side of the scored images, as the copy has them."""
        sides = self.target.store.sides[self.scored.rows]
        return None if self.target.store.holds_features else int(np.median(sides))

    def _check_sizes(self) -> None:
        self.shape.check(self.scored)
        if self.target.split.name == AUTOMATIC:
            # Only a hash decides which part a small class falls in, so it is refused in any.
            whole = Part("image", self.target.store, self.target.rows_by_class)
            self.shape.check(whole)
        self._check_memory()
        spare = int(self.scored.counts.min()) - self.shape.shots
        if self.request.protocol.imbalance and spare < 2 * self.shape.queries:
            raise UserError(
                "Imbalanced queries need room for twice the usual number in a class, and the "
                f"smallest has {counted(spare, 'image')} to spare. "
                f"Use --queries {max(1, spare // 2)}."
            )

    def _check_memory(self) -> None:
        shape, imbalance = self.shape, self.request.protocol.imbalance
        spare = int(self.scored.counts.min()) - shape.shots
        queries = min(shape.ways * shape.queries, spare) if imbalance else shape.queries
        each, room = BYTES_PER_PLACE * shape.ways * (shape.shots + queries), available_memory()
        if self.request.protocol.reuse_images and self.request.episodes * each > room:
            raise UserError(
                f"{counted(self.request.episodes, 'episode')} of {shape.ways} ways would take "
                f"{gigabytes(self.request.episodes * each)} of memory, and {gigabytes(room)} are "
                f"free. Use --episodes {int(0.8 * room / each)}, or fewer ways."
            )
