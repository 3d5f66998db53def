"""Takes a method through its stages, reusing each stage that is already in the cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn

from fslbench.benchmark import Benchmark
from fslbench.cache import cached_folder, entry_path
from fslbench.data.parts import Part
from fslbench.devices import seeded
from fslbench.embedding import Embedder
from fslbench.episodes import Shape, sample, stream
from fslbench.evaluation import evaluate
from fslbench.fingerprint import PROTOCOL_VERSION, digest, module_digest, source_digest
from fslbench.inputs import Inputs
from fslbench.method import Method
from fslbench.results.record import History
from fslbench.training.feeds import Episodic, TrainingData
from fslbench.training.loop import Loop
from fslbench.training.stage import Stage
from fslbench.weights import load_weights, save_weights

HISTORY = "history.json"
# Model selection has a protocol of its own, so that one model serves every test protocol.
VALIDATION_WAYS, VALIDATION_QUERIES = 5, 15
VALIDATION_EPISODES, VALIDATION_IMAGES_PER_CLASS = 300, 150


class Fitter:
    """Building one checks that the data can serve every stage. `fit` does the work."""

    def __init__(self, method: Method, benchmark: Benchmark, device: torch.device) -> None:
        self.method, self.benchmark, self.device = method, benchmark, device
        self.embedder = Embedder(method, benchmark.preprocessing, device)
        with seeded("stages", method.context.seed):
            stages = [stage for stage in method.stages() if stage.steps]
        # With a frozen backbone, a stage may have nothing left to train.
        self.stages = [s for s in stages if all(update.parameters for update in s.updates)]
        self.keys: list[str] = []
        for stage in self.stages:
            stage.feed.check_data(benchmark.train, benchmark.unlabelled)
            self._validation_shape(stage)
            self.keys.append(self._key(stage))

    def fit(self) -> list[History]:
        histories = []
        for stage, key in zip(self.stages, self.keys, strict=True):
            modules = nn.ModuleList(update.module for update in stage.updates)
            state = (modules if stage.shared is not None else self.method).to(self.device)
            folder = cached_folder("stages", key, partial(self._train, stage, state, key))
            _checkpoint(key).unlink(missing_ok=True)
            load_weights(state, folder)
            histories.append(History.model_validate_json((folder / HISTORY).read_bytes()))
        self.embedder.show_base(self.benchmark.train)
        self.method.to(self.device).eval()
        return histories

    def _key(self, stage: Stage) -> str:
        method = self.method
        if stage.shared is None:
            options = method.options.model_dump(mode="json", exclude=set(method.test_options))
            own = [options, source_digest(type(method)), method.context.seed]
        else:
            own = [dict(stage.shared), _outline(stage)]
        return digest(
            [PROTOCOL_VERSION, self.benchmark.training_id, self.keys[-1:], method.backbone_id],
            [stage.name, self._seed(stage), self.benchmark.request.protocol.precision, own],
        )

    def _seed(self, stage: Stage) -> int:
        return self.method.context.seed if stage.seed is None else stage.seed

    def _train(self, stage: Stage, state: nn.Module, key: str, folder: Path) -> None:
        train, hidden = self.benchmark.train, self.benchmark.unlabelled
        inputs: Callable[[Part], Inputs] = self.embedder.images
        if stage.on_features:
            inputs = self.embedder.whole
            self.embedder.show_base(train)
        hidden_inputs = inputs(hidden) if hidden and stage.feed.unlabelled else None
        characters = self.method.context.characters
        data = TrainingData(train, inputs(train), characters, hidden, hidden_inputs)
        validate = self._validator(stage)
        loop = Loop(stage, self.method, state, data, validate, self._seed(stage), _checkpoint(key))
        (folder / HISTORY).write_text(loop.run().model_dump_json())
        save_weights(state, folder)

    def _validation_shape(self, stage: Stage) -> Shape | None:
        val = self.benchmark.val
        if len(val.classes) < 2:
            return None
        feed = stage.feed if isinstance(stage.feed, Episodic) else Shape(VALIDATION_WAYS, 1, 1)
        Shape(2, feed.shots, 1).check(val, "--set train_")
        ways = min(VALIDATION_WAYS, feed.ways, len(val.classes))
        return Shape(ways, feed.shots, min(VALIDATION_QUERIES, int(val.counts.min()) - feed.shots))

    def _validator(self, stage: Stage) -> Callable[[], float] | None:
        shape = self._validation_shape(stage)
        if shape is None:
            return None
        part = self.benchmark.val.first(max(VALIDATION_IMAGES_PER_CLASS, 2 * shape.shots))
        episodes = sample(part, shape, min(VALIDATION_EPISODES, stage.steps), stream("selection"))
        fixed = self.embedder.whole(part) if stage.on_features else None

        def validate() -> float:
            if not (stage.on_features or stage.classify):
                self.embedder.show_base(self.benchmark.train, cache=False)
            inputs = fixed or self.embedder.fresh(part, episodes, stage.embed)
            return float(evaluate(self.method, inputs, episodes, stage.classify).mean())

        return validate


def _outline(stage: Stage) -> list[object]:
    """What a shared stage really does, so that a method that alters it gets one of its own."""
    rates = [stage.schedule(step) for step in range(0, stage.steps, 1 + stage.steps // 100)]
    code = [*(update.loss for update in stage.updates), stage.embed, stage.classify]
    probe = [nn.Parameter(torch.zeros(1, 1))]
    updates = [
        [repr(update.optimizer(probe)), update.repeats, update.clip, len(update.parameters)]
        for update in stage.updates
    ]
    sources = [module_digest(function) for function in code if function]
    return [stage.steps, repr(stage.feed), stage.on_features, rates, updates, sources]


def _checkpoint(key: str) -> Path:
    return entry_path("stages", key).with_suffix(".checkpoint")
