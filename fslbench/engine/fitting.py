"""Takes a method through its pretraining and its own stages, reusing what the cache holds."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from fslbench.data.benchmark import Benchmark
from fslbench.data.parts import Part
from fslbench.engine.embedding import Embedder, SharedFeatures
from fslbench.engine.loop import Loop, Pruned
from fslbench.engine.validation import validation_shape, validator
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.feature_method import SealedStage
from fslbench.methods.feeds import TrainingData
from fslbench.methods.method import Method
from fslbench.methods.options import Options
from fslbench.methods.pretraining import Pretraining
from fslbench.methods.stage import Stage
from fslbench.results.record import History
from fslbench.support.cache import cached_folder, entry_path
from fslbench.support.errors import blaming
from fslbench.support.fingerprint import PROTOCOL_VERSION, checksum, digest
from fslbench.support.memo import shared
from fslbench.tensors.devices import seeded
from fslbench.tensors.inputs import Inputs
from fslbench.tensors.weights import (
    WEIGHTS,
    load_weights,
    same_weights,
    save_weights,
    snapshot,
    tensors_digest,
)

HISTORY = "history.json"
FEWEST_TRAINED_VALUES = 100


class Fitter:
    """Building one checks that the data can serve every stage. `fit` does the work.

    `method` is untrained until then. It is never the instance that was trained: it gets its
    weights from the cache, so a first run and a later one can't differ.
    """

    method: Method
    stages: list[Stage]

    def __init__(
        self,
        blueprint: Blueprint,
        benchmark: Benchmark,
        device: torch.device,
        pretraining: Blueprint | None = None,
    ) -> None:
        self.benchmark, self.device = benchmark, device
        self.pretrainer = _pretrainer(pretraining, benchmark, device) if pretraining else None
        self._own_keys: list[str] = []
        self._watch: Callable[[History], None] = lambda history: None
        self.histories: list[History] | None = None  # once fitted
        self.entries: list[Path] = []  # the cache's folders of the stages that it went through
        self.backbone_id = self.weights_id = ""  # once fitted: the weights given, and the last
        self._start(blueprint)
        for stage in self.stages:
            stage.feed.check_data(benchmark.train, benchmark.unlabelled)
            validation_shape(stage, benchmark.val)
        with self._blame():
            loaded = blueprint.loaded()
            self._training_options = self._options_for_training()
        self.trains_a_checkpoint: bool = _holds_trained_layers(loaded, blueprint) or bool(
            self.pretrainer and self.pretrainer.trains_a_checkpoint
        )
        loaded_id = tensors_digest(loaded) if loaded else ""
        self.loaded_id: str = digest(loaded_id, self.pretrainer and self.pretrainer.loaded_id)
        trainee = replace(blueprint, options=self._training_options)
        self._key = digest(PROTOCOL_VERSION, benchmark.training_id, trainee.key, loaded_id)

    @property
    def trainings(self) -> list[str]:
        """A name for the pretraining and one for the method's own. Runs with equal ones share."""
        earlier = self.pretrainer.trainings if self.pretrainer else []
        return [*earlier, digest(self._key, earlier)] if self.stages else earlier

    @property
    def precisions(self) -> dict[str, str]:
        """The backbone's. They are part of the keys, so they hold for reused work."""
        backbone = getattr(self.method, "backbone", None)
        embedding = "bfloat16" if backbone and backbone.embeds_in_bfloat16 else "float32"
        return {"training_precision": self._precision, "embedding_precision": embedding}

    @property
    def _precision(self) -> str:
        backbone = getattr(self.method, "backbone", None)
        trains = backbone and not backbone.frozen and any(not s.on_features for s in self.stages)
        if backbone and trains and backbone.mixed_precision:
            return "bfloat16"
        return self.pretrainer._precision if self.pretrainer else "float32"

    def fit(self) -> list[History]:
        if self.histories is None:
            self.histories = self._fit()
        return self.histories

    @contextmanager
    def on_trial(self, name: str, watch: Callable[[History], None]) -> Iterator[None]:
        """The method's own stages are this trial's alone, and last only until it has ended."""
        self._key, self._watch = digest(self._key, name), watch
        try:
            yield
        except Exception, Pruned:
            self._discard()
            raise
        self._discard()

    def _discard(self) -> None:
        for key in self._own_keys:
            _checkpoint(key).unlink(missing_ok=True)
            shutil.rmtree(entry_path("stages", key), ignore_errors=True)
        self.entries[:] = [folder for folder in self.entries if folder.name not in self._own_keys]

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        """Of the backbone, once fitted."""
        return snapshot(self.method.backbone)

    def _fit(self) -> list[History]:
        histories = []
        if self.pretrainer:
            histories += self.pretrainer.fit()
            self.entries += self.pretrainer.entries
            if self.blueprint.pretrained is None:
                self._start(self.blueprint)
        given = self.pretrainer or (self.blueprint.backbone and self.blueprint.backbone.frozen)
        self.backbone_id = self.shared.weights_id if given else ""
        self.weights_id, folder = digest(self.backbone_id), None
        with self._blame():
            for index in range(len(self.stages)):
                # The weights that go in, and not only their settings: training may not repeat.
                key = digest(self._key, index, self.weights_id)
                self._own_keys.append(key)
                folder = cached_folder("stages", key, partial(self._train, index, folder, key))
                _checkpoint(key).unlink(missing_ok=True)
                self.entries.append(folder)
                self.weights_id = digest(checksum(folder / WEIGHTS))
                histories.append(History.model_validate_json((folder / HISTORY).read_bytes()))
                self._watch(histories[-1])
            if folder:
                load_weights(self.method, folder, self.shared.frozen_weights)
            self.method.to(self.device)
            self.embedder.show_base(self.benchmark.train)
            self.method.to(self.device).eval()
        return histories

    def _options_for_training(self) -> Options:
        """Without the user's `test_options`, unless `build` shapes the weights by them."""
        blueprint = self.blueprint
        if blueprint.training_options == blueprint.options:
            return blueprint.options
        trainee = replace(blueprint, options=blueprint.training_options).new_method()
        return trainee.options if same_weights(trainee, self.method) else blueprint.options

    def _start(self, blueprint: Blueprint) -> None:
        pretrainer, context = self.pretrainer, blueprint.context
        if pretrainer and pretrainer.histories is not None:
            seed = pretrainer.method.context.seed
            blueprint = replace(blueprint, pretrained=pretrainer.weights, backbone_seed=seed)
        self.blueprint = blueprint
        origin = pretrainer.weights_id if pretrainer else context.seed
        key = blueprint.backbone_source_id, origin, context.shape, context.mixed_precision
        make = partial(SharedFeatures, blueprint, self.device)
        untrained = pretrainer and blueprint.pretrained is None
        self.shared = make() if untrained else shared("features", (key, self.device), make)
        with self._blame():
            self.method, self.stages = self._instance(blueprint)
        self.embedder = self._embedder(self.method)

    def _instance(self, blueprint: Blueprint) -> tuple[Method, list[Stage]]:
        method = blueprint.new_method().to(self.device)
        with seeded("stages", blueprint.context.seed):
            own = [stage for stage in method.stages() if not isinstance(stage, SealedStage)]
        return method, [stage for stage in own if stage.trains]

    def _train(self, index: int, earlier: Path | None, key: str, folder: Path) -> None:
        method, stages = self._instance(replace(self.blueprint, options=self._training_options))
        frozen = self.shared.frozen_weights
        if earlier:
            load_weights(method, earlier, frozen)
        stage, embedder = stages[index], self._embedder(method.to(self.device))
        train, hidden, context = self.benchmark.train, self.benchmark.unlabelled, method.context
        with seeded("stage", context.seed, index):
            stage.prepare()
            inputs: Callable[[Part], Inputs] = embedder.images
            if stage.on_features:
                inputs = embedder.whole
                embedder.show_base(train)
            hidden_inputs = inputs(hidden) if hidden and stage.feed.unlabelled else None
            data = TrainingData(train, inputs(train), context.characters, hidden, hidden_inputs)
            validate = validator(stage, embedder, self.benchmark)
            history = Loop(
                stage, method, data, validate, context.seed, _checkpoint(key), self._watch, frozen
            ).run()
        (folder / HISTORY).write_text(history.model_dump_json())
        save_weights(method, folder, frozen)

    def _embedder(self, method: Method) -> Embedder:
        return Embedder(method, self.benchmark.preprocessing, self.device, self.shared)

    def _blame(self) -> AbstractContextManager[None]:
        plugin = self.blueprint.method
        kind = "pretraining" if issubclass(plugin, Pretraining) else "method"
        return blaming(f"The {kind} {plugin.name}")


def _holds_trained_layers(loaded: dict[str, Tensor], blueprint: Blueprint) -> bool:
    """Whether an unfrozen backbone's loaded weights are more than constants, such as zeros."""
    if blueprint.backbone is None or blueprint.backbone.frozen:
        return False
    layers = (
        each for name, each in loaded.items() if name.startswith("backbone.") and each.ndim > 1
    )
    return any(len(each.unique()) > FEWEST_TRAINED_VALUES for each in layers)


def _pretrainer(blueprint: Blueprint, benchmark: Benchmark, device: torch.device) -> Fitter:
    key = digest(blueprint.key, benchmark.training_id), device
    return shared("pretrainings", key, partial(Fitter, blueprint, benchmark, device))


def _checkpoint(key: str) -> Path:
    return entry_path("stages", key).with_suffix(".checkpoint")
