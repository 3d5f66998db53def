"""The trained model of each finished run, kept in the cache for predictions and figures."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fslbench.backbones.base import Backbone, Precomputed
from fslbench.backbones.pretrained import find_backbone
from fslbench.benchmark import Benchmark
from fslbench.cache import cached_folder, entry_path, is_intact
from fslbench.data.decoding import Preprocessing
from fslbench.devices import choose_device, to_device
from fslbench.embedding import Embedder
from fslbench.errors import UserError
from fslbench.fingerprint import digest, source_digest
from fslbench.inputs import make_task
from fslbench.method import Context, Method, options_class
from fslbench.registry import Registry
from fslbench.request import Request
from fslbench.results.record import Record
from fslbench.task import TrainingTask
from fslbench.weights import load_weights, save_weights, weights_digest

ABOUT = "about.json"


def code_id(method: type[Method], backbone: type[Backbone] | None) -> str:
    return digest(
        source_digest(method), backbone and [source_digest(backbone), backbone.weights_id]
    )


def save_model(method: Method, benchmark: Benchmark) -> str:
    """Store a fitted method under a hash of its content, so that equal models are stored once."""
    request = benchmark.request
    dataset = request.dataset if isinstance(request.dataset, str | Path) else None
    about = {
        "context": asdict(method.context),
        "preprocessing": asdict(benchmark.preprocessing),
        # Paths stay out of the record, which is made to be shared.
        "dataset": _absolute(dataset) if dataset != benchmark.data.dataset.name else dataset,
        "source": _absolute(request.source),
        "split": _absolute(request.split),
        "protocol": request.protocol.model_dump(mode="json"),
    }

    def write(folder: Path) -> None:
        save_weights(method, folder)
        (folder / ABOUT).write_text(json.dumps(about))

    return cached_folder("models", digest(weights_digest(method), about), write).name


def _absolute(name: str | Path | None) -> str | None:
    if name is None:
        return None
    return str(Path(name).absolute() if Path(name).exists() else name)


@dataclass(frozen=True)
class Model:
    """A finished run's method, with its trained weights."""

    record: Record
    embedder: Embedder
    _about: dict[str, Any]
    _registry: Registry

    @property
    def method(self) -> Method:
        return self.embedder.method

    def task(self, count: int = 1, embedded: bool = True) -> tuple[TrainingTask, list[list[str]]]:
        """The run's first episodes with their answers, and each one's class names by label."""
        record, about = self.record, self._about
        if about["dataset"] is None:
            raise UserError(f"The dataset of run {record.id} was an object in memory.")
        request = Request(
            **record.model_dump(include={"ways", "shots", "queries", "on"}),
            **{key: about[key] for key in ("dataset", "source", "split", "protocol")},
            episodes=count,
        )
        backbone = getattr(self.method, "backbone", None)
        benchmark = Benchmark(request, self._registry, backbone and type(backbone))
        part, episodes = benchmark.scored, benchmark.episodes
        inputs = self.embedder.fresh(part, episodes) if embedded else self.embedder.images(part)
        answers = to_device(episodes.query_labels, inputs.device)
        task = TrainingTask(**vars(make_task(inputs, episodes)), query_labels=answers)
        return task, [[part.classes[index] for index in row] for row in episodes.classes]


def load_model(record: Record, plugins: Iterable[Path | str] = (), device: str = "auto") -> Model:
    """The model behind a record, from the cache of the machine that ran it."""
    folder = entry_path("models", record.model_id or "none")
    if not is_intact(folder):
        raise UserError(
            f"The model of run {record.id} is not in this machine's cache. "
            "Repeat its `fslbench run` command with --again."
        )
    registry, about = Registry(plugins), json.loads((folder / ABOUT).read_bytes())
    method_class = registry.get("method", record.method)
    stand_ins = {"none": None, Precomputed.name: Precomputed}
    name = record.backbone
    backbone = stand_ins[name] if name in stand_ins else find_backbone(name, registry)
    if code_id(method_class, backbone) != record.source_id:
        raise UserError(f"The code of {record.method} changed after run {record.id}. Run it again.")
    options = options_class(method_class).model_validate(record.options)
    method = method_class(options, Context(**_tupled(about["context"])), backbone)
    load_weights(method, folder)
    chosen, preprocessing = choose_device(device), Preprocessing(**_tupled(about["preprocessing"]))
    return Model(record, Embedder(method.to(chosen).eval(), preprocessing, chosen), about, registry)


def _tupled(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
