"""One run, from a request to a record."""

import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from fslbench.backbones.base import Backbone, Precomputed
from fslbench.backbones.pretrained import find_backbone
from fslbench.benchmark import Benchmark
from fslbench.console import warn
from fslbench.devices import (
    choose_device,
    describe_hardware,
    has_fast_bfloat16,
    seeded,
    true_float32,
)
from fslbench.embedding import Embedder
from fslbench.errors import UserError, blaming
from fslbench.evaluation import evaluate, logits_of
from fslbench.fingerprint import PROTOCOL_VERSION, digest
from fslbench.inputs import input_shape, make_task
from fslbench.method import Context, Method, Options, Setting, options_class
from fslbench.models import code_id, save_model
from fslbench.probes import probe_embedding, probe_episodes, probe_queries
from fslbench.registry import Registry, check_offer
from fslbench.request import Request, from_text
from fslbench.results.record import SETTINGS_LENGTH, Record
from fslbench.results.statistics import estimate
from fslbench.training.fitting import Fitter

PROBED_EPISODES = 2
# Runs seed the global random generators, so one process must not hold two runs at a time.
exclusive = threading.RLock()


class Experiment:
    """Building one checks the request and names the result. `execute` does the long work."""

    def __init__(self, request: Request) -> None:
        self.request, self.registry = request, Registry(request.plugins)
        self.method_class = find_method(request.method, self.registry)
        self.device = choose_device(request.device)
        self.backbone = method_backbone(self.method_class, request, self.registry)
        options = partial(method_options, self.method_class)
        options(request.options)  # Refused before any data is decoded.
        self.benchmark = Benchmark(request, self.registry, self.backbone)
        if self.benchmark.data.store.holds_features and self.backbone:
            if request.backbone:
                raise UserError("This dataset already holds features, so it takes no --backbone.")
            self.backbone = Precomputed
        if self.backbone and self.backbone.frozen and not self.method_class.takes_features:
            raise UserError(
                f"{self.method_class.name} trains on images, so it can't use frozen features."
            )
        self.setting = self._setting()
        with blaming(f"The recipe of {self.method_class.name}"):
            recipe = self.method_class.recipe(request.recipe, self.setting)
            recipe |= self.method_class.fit_recipe(options(recipe), self.setting)
        self._recipe_options = options(recipe)
        self.options = options(recipe | request.options)

    @cached_property
    def id(self) -> str:
        """A hash of the settings followed by one of the source, so that versions sort together."""
        return digest(self._identity)[:SETTINGS_LENGTH] + self._source_id[:8]

    def new_method(self) -> Method:
        shared = {field.name: getattr(self.setting, field.name) for field in fields(Context)}
        return self.method_class(self.options, Context(**shared), self.backbone).to(self.device)

    def fitter(self) -> Fitter:
        with blaming(f"The method {self.method_class.name}"):
            return Fitter(self.new_method(), self.benchmark, self.device)

    def execute(self) -> Record:
        benchmark, episodes, fitter = self.benchmark, self.benchmark.episodes, self.fitter()
        request, method, scored = self.request, fitter.method, benchmark.scored
        with blaming(f"The method {method.name}"), seeded("run", request.seed), true_float32():
            if fitter.stages:
                self._rehearse()
            stages = fitter.fit()
            model_id = save_model(method, benchmark)
            probe_embedding(method, fitter.embedder.images(scored), len(scored))
            started = time.perf_counter()
            inputs = fitter.embedder.for_episodes(scored, episodes)
            embedded = time.perf_counter()
            probe = make_task(inputs, episodes[:PROBED_EPISODES][: method.episodes_at_once])
            probe_queries(method, probe)
            probe_episodes(method, probe)
            probed = time.perf_counter()
            with seeded("evaluation", request.seed):
                accuracies = evaluate(method, inputs, episodes)
            seconds = {"embedding": embedded - started, "episodes": time.perf_counter() - probed}
        score = estimate(accuracies[None])
        if score.mean - (score.ci95 or 0) <= 100 / episodes.ways:
            warn(f"{score.mean:.1f}% is not clearly above chance ({100 / episodes.ways:.1f}%).")
        defaults = self._recipe_options.model_dump(mode="json")
        origins = self.registry.offers("method", method.name)
        mixed = stages and self.backbone and method.backbone.mixed_precision
        precision = "bfloat16" if mixed else "float32"
        return Record(
            **self._identity,
            id=self.id,
            source_id=self._source_id,
            model_id=model_id,
            overrides={k: v for k, v in self._identity["options"].items() if v != defaults[k]},
            default_split=benchmark.data.has_default_split,
            default_backbone=request.backbone in (None, _default_backbone(type(method), request)),
            transductive=bool(method.transductive),
            accuracy=score.mean,
            ci95=score.ci95,
            episode_accuracies=accuracies.tolist(),
            stages=stages,
            seconds={"training": sum(stage.seconds for stage in stages), **seconds},
            created=datetime.now(UTC),
            hardware=describe_hardware(self.device) | {"training_precision": precision},
            versions={
                "fslbench": version("fslbench"),
                "plugin": origins.get(self.method_class, "not installed"),
                "torch": version("torch"),
            },
        )

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """The record's fields that determine the result, apart from the source code."""
        request, benchmark = self.request, self.benchmark
        data, target = benchmark.data, benchmark.target
        return {
            **request.model_dump(include={"recipe", "seed", "on", "label"}),
            **asdict(benchmark.shape),
            "method": self.method_class.name,
            "options": self.options.model_dump(mode="json"),
            "backbone": self.backbone.name if self.backbone else "none",
            "outside_data": data.store.holds_features
            or getattr(self.backbone, "outside_data", False),
            "dataset": data.dataset.name,
            "split": data.split.name,
            "partial": data.partial or target.partial,
            "generated": data.dataset.generated or target.dataset.generated,
            "protocol": benchmark.departures,
            "protocol_version": PROTOCOL_VERSION,
            "image_size": None if data.store.holds_features else benchmark.preprocessing.size,
            "data_id": digest(data.fingerprint, target.fingerprint),
            "preprocessing_id": benchmark.preprocessing_id,
            "episodes_id": benchmark.episodes.fingerprint(benchmark.scored),
        }

    @cached_property
    def _source_id(self) -> str:
        return code_id(self.method_class, self.backbone)

    def _setting(self) -> Setting:
        request, benchmark, train = self.request, self.benchmark, self.benchmark.train
        fewest = int(min(train.counts, default=0))
        semi_supervised = benchmark.unlabelled is not None
        # One tiny class is refused by name, instead of quietly shrinking every episode.
        needed = 0 if semi_supervised else request.shots + request.queries
        return Setting(
            shape=input_shape(train, benchmark.preprocessing),
            characters=benchmark.data.dataset.characters,
            mean=benchmark.preprocessing.mean,
            std=benchmark.preprocessing.std,
            train_classes=len(train.classes),
            train_images=len(train),
            semi_supervised=semi_supervised,
            seed=request.seed,
            mixed_precision=request.protocol.precision == "auto" and has_fast_bfloat16(self.device),
            ways=request.ways,
            shots=request.shots,
            images_per_class=max(fewest, min(needed, int(max(train.counts, default=0)))),
        )

    def _rehearse(self) -> None:
        """Let a throwaway copy classify a little, so that a fault shows before the training."""
        method, benchmark = self.new_method().eval(), self.benchmark
        embedder = Embedder(method, benchmark.preprocessing, self.device)
        first = benchmark.episodes[:PROBED_EPISODES]
        episodes = replace(first, query=first.query[:, :4], query_labels=first.query_labels[:, :4])
        embedder.show_base(benchmark.train.first(2, classes=8), cache=False)
        task = make_task(
            embedder.fresh(benchmark.scored, episodes), episodes[: method.episodes_at_once]
        )
        logits_of(method, task)
        probe_queries(method, task)


def find_method(wanted: Any, registry: Registry) -> type[Method]:
    method: type[Method] = registry.get("method", wanted) if isinstance(wanted, str) else wanted
    check_offer("method", method)
    if missing := method.missing():
        raise UserError(f"{method.name} {missing}")
    return method


def method_options(method: type[Method], values: dict[str, Any]) -> Options:
    return from_text(options_class(method), values, f"{method.name} option")


def method_backbone(
    method: type[Method], request: Request, registry: Registry
) -> type[Backbone] | None:
    default = _default_backbone(method, request)
    if default is None and request.backbone:
        raise UserError(f"{method.name} uses no backbone. Drop --backbone.")
    return find_backbone(request.backbone or default, registry) if default else None


def _default_backbone(method: type[Method], request: Request) -> str | None:
    default = method.default_backbone
    return default.get(request.recipe) if isinstance(default, Mapping) else default
