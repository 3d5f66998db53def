"""A dataset under a protocol: what a method trains on, and the episodes that score it."""

import copy
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fslbench.data.episodes import EpisodeSet, stream
from fslbench.data.loading import Data, find_dataset, load, preprocessing_for
from fslbench.data.overlap import refuse_seen_classes
from fslbench.data.parts import Part
from fslbench.data.picking import check_groups
from fslbench.data.samplers.base import Sampler
from fslbench.plugin.registry import Registry
from fslbench.specs.location import Location
from fslbench.specs.request import Protocol, Request
from fslbench.specs.sizes import ALL
from fslbench.specs.spec import AUTOMATIC, UNDIVIDED, Origin
from fslbench.support.console import say
from fslbench.support.errors import UserError, blaming, counted
from fslbench.support.fingerprint import digest
from fslbench.support.memo import shared
from fslbench.support.memory import available_memory, gigabytes

if TYPE_CHECKING:
    from fslbench.backbones.base import Backbone

BYTES_PER_PLACE = 150  # for an image in an episode, while episodes are drawn and scores added up
FEWEST_CLASSES_TO_DIVIDE = 18  # for a frozen backbone. With fewer, under 5 would be for validation.
ASKED_OF_DATA = (
    *("dataset", "source", "split", "plugins"),
    *("ways", "shots", "queries", "episodes", "on", "protocol"),
)


class Benchmark:
    """Building one decodes the data, and refuses a protocol that the data can't serve."""

    def __init__(
        self, request: Request, registry: Registry, backbone: type[Backbone] | None = None
    ) -> None:
        self.request, protocol = request, request.protocol
        sampler = registry.get("sampler", request.sampler)
        dataset = find_dataset(request.dataset, registry, protocol)
        other = protocol.test_on and find_dataset(protocol.test_on, registry, protocol)
        self._usual_size = preprocessing_for(dataset, backbone, Protocol()).size
        self.preprocessing = preprocessing_for(dataset, backbone, protocol)
        self.data = load(dataset, request.source, request.split, self.preprocessing)
        small = len(self.data.store.classes) < FEWEST_CLASSES_TO_DIVIDE
        frozen = backbone and backbone.is_foreign() and not self.data.store.holds_features
        self._undivided = bool(not other and (request.ways == ALL or (frozen and small)))
        if self._undivided and not request.split:
            self.data = self.data.undivided_unless_stated()
        self.target = (
            self._target(load(other, protocol.test_source, protocol.test_split, self.preprocessing))
            if other
            else self.data
        )
        self.train, self.val = self.data.parts["train"], self.data.parts["val"]
        self.unlabelled: Part | None = None
        if protocol.labelled < 1:
            hidden = self.train.hide_labels(protocol.labelled, protocol.labelled_level)
            self.train, self.unlabelled = hidden
        self.scored = self._scored()
        seen = [
            part for part in (self.data.parts["train"], self.val) if part.name != self.scored.name
        ]
        if len(self.scored):
            same_dataset = self.target.dataset.name == dataset.name
            refuse_seen_classes(self.scored, seen, same_dataset, protocol.namesakes)
            if backbone and backbone.seen:
                backbone.seen.refuse_in(self.scored, self.target.dataset.name, protocol.namesakes)
            check_groups(self.scored)
        with blaming(f"The sampler {sampler.name}"):
            self.sampler: Sampler = sampler(request, self.scored)
            self.shape = self.sampler.shape
        self._check_sizes()

    @classmethod
    def of(cls, request: Request, registry: Registry, backbone: type[Backbone] | None) -> Benchmark:
        """One for all the runs of a sweep that differ only in their method."""
        key = tuple(getattr(request, name) for name in ASKED_OF_DATA), backbone
        return shared("benchmarks", key, lambda: cls(request, registry, backbone))

    @property
    def count(self) -> int:
        return self.request.episodes or self.sampler.usual_count

    @cached_property
    def episodes(self) -> EpisodeSet:
        with blaming(f"The sampler {self.sampler.name}"):
            return self.sampler.draw(self.count, stream("episodes", self.request.on))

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
        if self.target is self.data:
            return {k: v for k, v in chosen.items() if k not in ("test_on", "test_split")}
        return chosen | {
            "test_on": self.target.dataset.name,
            "test_split": self.split_of(self.target),
        }

    def origin_of(self, data: Data) -> Origin:
        path = getattr(data.dataset, "path", None) if data.dataset.own else None
        return Origin(
            split_names=data.split_names,
            default_split=data.has_default_split(self._undivided or data is not self.data),
            location=Location.of(path) if path else None,
        )

    def split_of(self, data: Data) -> str:
        """The name of what divides it: its images under this protocol, or else its classes."""
        by_image = data.dataset.split_file or (self.request.ways == ALL and data is self.target)
        return (by_image and data.image_split) or data.split.name

    @property
    def source_size(self) -> int | None:
        """The median short side of the scored images, as the copy has them."""
        sides = self.target.store.sides[self.scored.rows]
        return None if self.target.store.holds_features else int(np.median(sides))

    def _target(self, target: Data) -> Data:
        if target.store.inputs.shape[1] != self.data.store.inputs.shape[1]:
            names = f"{target.dataset.name} and {self.data.dataset.name}"
            raise UserError(f"{names} hold different kinds of input.")
        if not self.request.protocol.test_split:
            target = target.undivided_unless_stated()
        # A target without validation classes leaves tuning to those of the source.
        unfit = (
            self.request.on == "val"
            and self.request.ways != ALL
            and not target.split.classes["val"]
        )
        return self.data if unfit else target

    def _scored(self) -> Part:
        request, target = self.request, self.target
        # All-way runs are validated on other images of the same classes.
        part = target.parts["test" if request.ways == ALL else request.on]
        if not len(part) and target.split.name == UNDIVIDED:
            raise UserError(
                f"Every class of {target.dataset.name} is a test class here, so there are no "
                "validation classes. --ways all validates on images, and --split divides classes."
            )
        copies = sum(map(len, target.store.rows_by_class.values()))
        if copies := copies - sum(map(len, target.rows_by_class.values())):
            say(f"Left out {counted(copies, 'near-duplicate')}. `fslbench data` lists them.")
        if request.ways == ALL and len(part.rows_by_class) < len(target.split.all_classes):
            flag = "--split all" if target is self.data else "--protocol test_split=all"
            say(f"Scoring the test classes of the split {target.split.name}. {flag} scores all.")
        part = part.upright() if request.ways == ALL else copy.copy(part)
        part.prompt = request.protocol.prompt or part.prompt
        return part

    def _check_sizes(self) -> None:
        request, shape = self.request, self.shape
        if self.target.split.name == AUTOMATIC and request.sampler == "fixed":
            # Only a hash decides which part a small class falls in, so it is refused in any.
            shape.check(Part("image", self.target.store, self.target.rows_by_class))
        spare = int(self.scored.counts.min()) - shape.shots
        imbalanced = min(shape.ways * shape.queries, spare)
        queries = imbalanced if request.protocol.imbalance else shape.queries
        each, room = BYTES_PER_PLACE * shape.ways * (shape.shots + queries), available_memory()
        if request.protocol.reuse_images and self.count * each > room:
            raise UserError(
                f"{counted(self.count, 'episode')} of {shape.ways} ways would take "
                f"{gigabytes(self.count * each)} of memory, and {gigabytes(room)} are "
                f"free. Use --episodes {int(0.8 * room / each)}, or fewer ways."
            )
