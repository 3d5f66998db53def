"""The trained model of each finished run, kept in the cache for predictions and figures."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fslbench.backbones.base import Backbone, Precomputed
from fslbench.backbones.pretrained import find_backbone
from fslbench.data.benchmark import Benchmark
from fslbench.data.decoding import Preprocessing
from fslbench.engine.embedding import Embedder
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.method import Method
from fslbench.methods.options import Context, as_recorded, options_class
from fslbench.plugin.registry import Registry
from fslbench.results.record import Record
from fslbench.specs.request import Request
from fslbench.support.cache import cached_folder, entry_path, is_intact
from fslbench.support.errors import UserError, validated
from fslbench.support.fingerprint import digest
from fslbench.tensors.devices import choose_device, to_device
from fslbench.tensors.inputs import make_task
from fslbench.tensors.task import TrainingTask
from fslbench.tensors.weights import load_weights, save_weights, weights_digest

ABOUT = "about.json"
# The classes behind this process's runs, by their source's id. No registry need know them.
_classes: dict[str, tuple[type[Method], type[Backbone] | None]] = {}


def save_model(method: Method, blueprint: Blueprint, benchmark: Benchmark) -> str:
    """Store a fitted method under a hash of its content, so that equal models are stored once."""
    _classes[blueprint.source_id] = blueprint.method, blueprint.backbone
    request = benchmark.request
    dataset = request.dataset if isinstance(request.dataset, str | Path) else None
    store = benchmark.target.store
    as_stored: dict[str, Any] = {"pixel_range": store.pixel_range}
    if not store.holds_features:
        as_stored["stored_size"] = benchmark.data.store.inputs.shape[-1]
    about = {
        "context": asdict(method.context),
        "preprocessing": asdict(benchmark.preprocessing) | as_stored,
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
        """The run's first episodes with their answers, and each one's class names by label.

        Where episodes differ in shape, it holds only those that are like the first.
        """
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
        part, episodes = benchmark.scored, benchmark.episodes.first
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
    method = _blueprint(record, Context(**_tupled(about["context"])), registry).new_method()
    load_weights(method, folder)
    chosen, preprocessing = choose_device(device), Preprocessing(**_tupled(about["preprocessing"]))
    return Model(record, Embedder(method.to(chosen).eval(), preprocessing, chosen), about, registry)


def _blueprint(record: Record, context: Context, registry: Registry) -> Blueprint:
    def made_from(method: type[Method], backbone: type[Backbone] | None) -> Blueprint:
        schema = options_class(method)
        defaults = as_recorded(schema())
        own = {k: v for k, v in record.options.items() if k in defaults and v != defaults[k]}
        return Blueprint.of(method, validated(schema, own, "option"), context, backbone)

    if ran_here := _classes.get(record.method_source_id):
        return made_from(*ran_here)
    stand_ins, name = {"none": None, Precomputed.name: Precomputed}, record.backbone
    backbone = stand_ins[name] if name in stand_ins else find_backbone(name, registry)
    # A script may define the class and never register it.
    defined = [each for each in _subclasses(Method) if getattr(each, "name", "") == record.method]
    for method in defined or [registry.get("method", record.method)]:
        if (blueprint := made_from(method, backbone)).source_id == record.method_source_id:
            return blueprint
    raise UserError(f"The code of {record.method} changed after run {record.id}. Run it again.")


def _subclasses(base: type[Method]) -> Iterator[type[Method]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _tupled(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
