"""`fslbench.predict`: class names for new images, from a few labelled ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fslbench.backbones.pretrained import find_backbone
from fslbench.data import depth
from fslbench.data.dataset import Dataset, OwnFiles
from fslbench.data.decoding import Preprocessing, decode_all
from fslbench.data.image_store import open_store
from fslbench.data.layouts.folders import (
    NO_EXTENSION,
    images_in,
    other_files,
    subfolders,
    warn_unused,
)
from fslbench.data.listing import Example
from fslbench.data.loading import preprocessing_for
from fslbench.data.parts import Part
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import logits_of
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.feature_method import FeatureMethod, FeatureOptions
from fslbench.methods.options import Context
from fslbench.plugin.registry import Registry
from fslbench.results.selectors import select_run
from fslbench.results.store import ResultStore
from fslbench.runs.models import load_model
from fslbench.specs.request import Protocol
from fslbench.support.errors import UserError, blaming
from fslbench.tensors.devices import choose_device, seeded, to_device
from fslbench.tensors.distances import cosines, unit
from fslbench.tensors.inputs import Features, normalise
from fslbench.tensors.task import Task

DEFAULT_BACKBONE = "timm:resnet18.a1_in1k"
IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    file: str
    label: str
    probability: float  # the softmax of the logits: a ranking, not calibrated


class _NearestCentroid(FeatureMethod):
    name = "nearest centroid"

    def classify(self, task: Task) -> Tensor:
        return 20 * cosines(task.query, task.map(unit).class_means())


def predict(
    support: Path | str,
    images: Iterable[Path | str] | Path | str,
    *,
    run: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
) -> list[Prediction]:
    """Label images, or folders of them, with the classes of `support`, which may be unequal.

    `run` selects a finished run, whose method does the work. Otherwise the nearest class mean is
    taken in the features of a pretrained `backbone`.
    """
    if run and backbone:
        raise UserError("Give either --run or --backbone: a run brings its own backbone.")
    given = [images] if isinstance(images, str | Path) else images
    files = [file for path in given for file in _images_at(Path(path))]
    if not files:
        raise UserError("Found no images to label.")
    listing = OwnFiles(Path(support).absolute()).generate()
    if run:
        record = select_run(ResultStore(results).records(), run)
        if record.image_size is None:
            raise UserError(f"Run {record.id} used precomputed features, so it can't read images.")
        if record.transductive:
            raise UserError(
                f"{record.method} is transductive: an image's label would depend on the other "
                "images, and be wrong unless their classes are balanced. Choose an inductive run."
            )
        embedder = load_model(record, plugins, device).embedder
    else:
        embedder = _pretrained(backbone or DEFAULT_BACKBONE, Registry(plugins), device)
    method, preprocessing = embedder.method, replace(embedder.preprocessing, crop=False)
    store = open_store(listing, OwnFiles, preprocessing, Path(support).absolute())
    part = Part("support", store, store.rows_by_class)
    if len(part.classes) < 2 or store.holds_features:
        raise UserError(f"{support} must hold images of at least two classes.")
    # The new images get the support's size and scale.
    like_support = replace(
        preprocessing,
        stored_size=store.inputs.shape[-1],
        pixel_range=store.pixel_range or preprocessing.pixel_range,
    )
    decoded = _decoded(files, like_support)
    with blaming(f"The method {method.name}"), seeded("predict"):
        examples = embedder.embed(embedder.images(part), np.arange(len(part)))[None]
        labels = to_device(part.labels[None], embedder.device)
        batches = _embedded(embedder, decoded)
        tasks = (Task(examples, labels, query[None], len(part.classes)) for query in batches)
        best = torch.cat([logits_of(method, task)[0] for task in tasks]).softmax(1).max(1)
    return [
        Prediction(file, part.classes[label], probability)
        for file, label, probability in zip(
            files, best.indices.tolist(), best.values.tolist(), strict=True
        )
    ]


def _images_at(path: Path, above: Sequence[Path] = ()) -> list[str]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if not path.is_dir():
        return [str(path)]
    if path.resolve() in above:  # A link back to a folder that is being read.
        return []
    warn_unused(NO_EXTENSION, other_files(path), Path())
    nested = (_images_at(folder, [*above, path.resolve()]) for folder in subfolders(path))
    return images_in(path) + [file for files in nested for file in files]


def _pretrained(name: str, registry: Registry, device: str) -> Embedder:
    backbone = find_backbone(name, registry)
    if not backbone.frozen:
        raise UserError(f"The backbone {name} is untrained. Give timm:NAME, or a finished --run.")
    preprocessing = preprocessing_for(Dataset(), backbone, Protocol())
    shape = (preprocessing.channels, preprocessing.size, preprocessing.size)
    context = Context(shape, preprocessing.mean, preprocessing.std)
    chosen = choose_device(device)
    blueprint = Blueprint.of(_NearestCentroid, FeatureOptions(mirror=False), context, backbone)
    return Embedder(blueprint.new_method().to(chosen), preprocessing, chosen)


def _decoded(files: list[str], preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    spans = []
    for example, image in decode_all((Example("", f, f) for f in files), preprocessing, len(files)):
        if image.span and not preprocessing.pixel_range:
            raise UserError(f"{example.file} has more than 8 bits, and the support has not.")
        spans += [image.span] if image.span else []
        yield image.values
    if spans and preprocessing.pixel_range:
        depth.check_visible(spans, preprocessing.pixel_range)


def _embedded(embedder: Embedder, images: Iterator[np.ndarray]) -> Iterator[Tensor]:
    while stored := list(islice(images, IMAGES_AT_ONCE)):
        pixels = to_device(np.stack(stored), embedder.device)
        inputs = Features(normalise(pixels, embedder.preprocessing))
        yield embedder.embed(inputs, np.arange(len(stored)))
