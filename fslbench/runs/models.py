"""The trained model of each finished run, kept in the cache for predictions and figures."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fslbench.backbones.base import Backbone, Precomputed
from fslbench.backbones.finding import find_backbone
from fslbench.data.benchmark import Benchmark
from fslbench.data.dataset import Dataset
from fslbench.data.decoding import Preprocessing
from fslbench.data.overlap import Seen
from fslbench.engine.embedding import Embedder
from fslbench.engine.fitting import Fitter
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.method import Method
from fslbench.methods.options import Context, Options, as_recorded, options_class
from fslbench.plugin.registry import Registry
from fslbench.results.record import Record
from fslbench.specs.request import Request
from fslbench.support.cache import cached_folder, entry_path, is_intact
from fslbench.support.errors import UserError, validated
from fslbench.support.fingerprint import digest, file_id
from fslbench.tensors.devices import choose_device, to_device
from fslbench.tensors.inputs import make_task
from fslbench.tensors.task import TrainingTask
from fslbench.tensors.weights import WEIGHTS, load_weights, snapshot, tensors_digest, write_tensors

ABOUT = "about.json"
# The classes behind this process's runs, by their source's id. No registry need know them.
_classes: dict[str, tuple[type[Method], type[Backbone] | None]] = {}


def save_model(fitter: Fitter, benchmark: Benchmark, weights: Path | None) -> str:
    """Store a fitted method under a hash of its content, so that equal models are stored once."""
    method, blueprint, frozen = fitter.method, fitter.blueprint, fitter.shared.frozen_weights
    _classes[blueprint.source_id] = blueprint.method, blueprint.backbone
    request = benchmark.request
    dataset = request.dataset if isinstance(request.dataset, str | Path) else None
    store, parts = benchmark.target.store, benchmark.data.parts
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
        "prompt": benchmark.scored.prompt,
        "dataset_shape": benchmark.data.dataset.shape,
        "seen": Seen.of(benchmark.data.dataset.name, parts["train"], parts["val"]).model_dump(),
        "weights": _absolute(weights),
        "protocol": request.protocol.model_dump(mode="json"),
    }
    trained = snapshot(method, frozen)

    def write(folder: Path) -> None:
        write_tensors(folder / WEIGHTS, trained)
        (folder / ABOUT).write_text(json.dumps(about))

    key = digest(tensors_digest(trained), about, fitter.backbone_id if frozen else "")
    return cached_folder("models", key, write).name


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
        """The trained torch module."""
        return self.embedder.method

    @property
    def prompt(self) -> str:
        return self._about.get("prompt", Dataset.prompt)

    @property
    def seen(self) -> Seen:
        if "seen" not in self._about:
            raise UserError(f"Run {self.record.id} is of an earlier version. Run it again.")
        return Seen(**self._about["seen"])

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
    """Load the trained model behind a record, from the cache of the machine that ran it."""
    folder = entry_path("models", record.model_id or "none")
    if not is_intact(folder):
        raise UserError(
            f"The model of run {record.id} is not in this machine's cache. "
            "Repeat its `fslbench run` command with --again."
        )
    registry, about = Registry(plugins), json.loads((folder / ABOUT).read_bytes())
    blueprint = _blueprint(record, about, registry)
    method, kind = blueprint.new_method(), blueprint.backbone
    untouched = blueprint.new_backbone() if kind and kind.frozen else None
    load_weights(method, folder, untouched.frozen_weights() if untouched else {})
    chosen, preprocessing = choose_device(device), Preprocessing(**_tupled(about["preprocessing"]))
    return Model(record, Embedder(method.to(chosen).eval(), preprocessing, chosen), about, registry)


def _blueprint(record: Record, about: dict[str, Any], registry: Registry) -> Blueprint:
    context = Context(**_tupled(about["context"]))

    def made_from(method: type[Method], backbone: type[Backbone] | None) -> Blueprint:
        return Blueprint.of(method, recorded_options(method, record.options), context, backbone)

    if ran_here := _classes.get(record.method_source_id):
        return made_from(*ran_here)
    backbone = _backbone(record, about, registry)
    for method in methods_named(record.method, registry):
        if (blueprint := made_from(method, backbone)).source_id == record.method_source_id:
            return blueprint
    raise UserError(f"The code of {record.method} changed after run {record.id}. Run it again.")


def _backbone(record: Record, about: dict[str, Any], registry: Registry) -> type[Backbone] | None:
    stand_ins = {"none": None, Precomputed.name: Precomputed}
    if record.backbone in stand_ins:
        return stand_ins[record.backbone]
    weights = about.get("weights") and Path(about["weights"])
    if weights and not (weights.is_file() and file_id(weights) == record.checkpoint_id):
        raise UserError(
            f"The weights of run {record.id} are no longer in {weights}. Put them back, or repeat "
            "its `fslbench run` command with --again."
        )
    size, shape = about["protocol"]["image_size"], about.get("dataset_shape", ())
    return find_backbone(record.backbone, registry, weights, size, tuple(shape))


def recorded_options(method: type[Method], values: Mapping[str, Any]) -> Options:
    schema = options_class(method)
    defaults = as_recorded(schema())
    own = {key: value for key, value in values.items() if defaults.get(key, value) != value}
    return validated(schema, own, "option")


def methods_named(name: str, registry: Registry) -> list[type[Method]]:
    """A script may define the class and never register it."""
    defined = [each for each in _subclasses(Method) if vars(each).get("name") == name]
    offered = [offer.loaded for offer in registry.offers("method", name)]
    return [*offered, *reversed(defined)] or [registry.get("method", name)]


def _subclasses(base: type[Method]) -> Iterator[type[Method]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _tupled(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
    }
