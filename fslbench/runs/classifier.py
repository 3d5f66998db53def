"""A method with the support that it has seen: it labels new images, and can be kept in a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from fslbench.backbones.clip import Clip
from fslbench.backbones.finding import rebuilt
from fslbench.data.decoding import Preprocessing
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import adapts, logits_of
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.feature_method import FeatureMethod
from fslbench.methods.options import Context, as_recorded
from fslbench.plugin.registry import Registry
from fslbench.runs.models import methods_named, recorded_options
from fslbench.runs.new_images import Paths, embedded, image_files
from fslbench.support.errors import UserError, blaming
from fslbench.tensors.devices import choose_device, seeded, true_float32
from fslbench.tensors.distances import cosines, unit
from fslbench.tensors.labelled_files import label_of, read_labelled, write_labelled
from fslbench.tensors.task import Task
from fslbench.tensors.weights import Tensors, restore

KIND = "fslbench classifier"
TOLERANCE = 0.1  # as a share of the logits' spread. It covers bfloat16, and no other method.


@dataclass(frozen=True)
class Prediction:
    """The class that an image was given, and the probability that this is right."""

    file: str
    label: str
    probability: float


class NearestCentroid(FeatureMethod):
    """What `predict` uses, unless it is given a run or a method."""

    name = "nearest centroid"

    def classify(self, task: Task) -> Tensor:
        return 20 * cosines(task.query, task.map(unit).class_means())


class Saved(BaseModel):
    """What a classifier's file holds besides tensors."""

    format: Literal[1] = 1
    classes: list[str] = Field(min_length=2)
    names: list[str]
    prompt: str
    scale: float | None = Field(gt=0)
    method: str
    options: dict[str, Any]
    backbone: str | None
    architecture: dict[str, Any]
    frozen: bool
    exported: bool
    context: Context
    preprocessing: Preprocessing
    texts: list[str]  # whose features are the tensor `texts`


@dataclass(frozen=True)
class Classifier:
    """Labels images with `classes`. `fslbench.load_classifier` gives one."""

    classes: list[str]
    embedder: Embedder
    learnt: Tensors  # what an `Adapter` made of the support, or else its features and labels
    names: Sequence[str]  # of the classes, as they go into the prompt
    prompt: str
    scale: float | None  # the factor on the logits that calibrates them

    @property
    def calibrated(self) -> bool:
        return self.scale is not None

    def predict(self, images: Paths) -> list[Prediction]:
        """Label image files, or all the images in folders."""
        files = image_files(images)
        with blaming(f"The method {self.embedder.method.name}"), true_float32():
            logits = torch.cat(list(map(self._logits, embedded(files, self.embedder))))
        best = ((self.scale or 1) * logits).softmax(1).max(1)
        answers = zip(files, best.indices.tolist(), best.values.tolist(), strict=True)
        return [Prediction(file, self.classes[label], p) for file, label, p in answers]

    def save(self, path: Path | str) -> None:
        """Write one file, which needs no cache, results or download."""
        method, check = self.embedder.method, self._check_logits
        backbone = getattr(method, "backbone", None)
        texts = backbone.known_texts if isinstance(backbone, Clip) else {}
        label = Saved(
            classes=self.classes,
            names=list(self.names),
            prompt=self.prompt,
            scale=self.scale,
            method=method.name,
            options=as_recorded(method.options),
            backbone=backbone.name if backbone else None,
            architecture=dict(backbone.architecture) if backbone else {},
            frozen=bool(backbone and backbone.frozen),
            exported=bool(backbone and backbone.exported),
            context=replace(method.context, mixed_precision=False),
            preprocessing=self.embedder.preprocessing,
            texts=list(texts),
        )
        tensors = {
            **method.state_dict(prefix="method."),
            **{f"learnt.{name}": value for name, value in self.learnt.items()},
            **({"texts": torch.stack(list(texts.values()))} if texts else {}),
            "check": check,
        }
        write_labelled(Path(path).expanduser(), tensors, KIND, label)

    def _logits(self, features: Tensor) -> Tensor:
        """[count, ways]."""
        method, learnt = self.embedder.method, dict(self.learnt)
        if adapts(method):
            labels = features.new_empty(1, 0, dtype=torch.long)
            task = Task(features[None, :0], labels, features[None], len(self.classes))
            return logits_of(method, task, lambda task: method.answer(learnt, task.query))[0]
        support, words = learnt["support"].clone(), {"names": [self.names], "prompt": self.prompt}
        task = Task(support, learnt["labels"], features[None], len(self.classes), **words)  # type: ignore[arg-type]
        with seeded("predict"):
            return logits_of(method, task)[0]

    @cached_property
    @torch.no_grad()
    def _check_logits(self) -> Tensor:
        """For two fixed patterns. They show whether later code still means the same."""
        channels, _, side = self.embedder.method.context.shape
        waves = torch.arange(2 * channels * side**2, dtype=torch.float64).sqrt().sin()
        images = waves.float().view(2, channels, side, side).to(self.embedder.device)
        with true_float32():
            return self._logits(self.embedder.method.embed(images)).log_softmax(1).cpu()


def load_classifier(
    path: Path | str, *, device: str = "auto", plugins: Iterable[Path | str] = ()
) -> Classifier:
    """Read a classifier that `predict` saved. A plugin's method or backbone needs its plugin."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"The classifier {path} is no file.")
    if (saved := label_of(path, KIND, Saved)) is None:
        raise UserError(f"{path} is no classifier. `fslbench predict --save` writes one.")
    tensors, registry, chosen = read_labelled(path), Registry(plugins), choose_device(device)
    backbone = None
    if saved.backbone:
        plain = rebuilt(saved.backbone, saved.architecture, saved.preprocessing.size, registry)
        backbone = plain.variant(frozen=saved.frozen, exported=saved.exported)
    kind = methods_named(saved.method, registry)[0]
    blueprint = Blueprint.of(kind, recorded_options(kind, saved.options), saved.context, backbone)
    with blaming(f"The classifier {path}"):
        method = blueprint.new_method()
        restore(method, _under("method.", tensors))
        if saved.texts:
            method.backbone.known_texts = dict(zip(saved.texts, tensors["texts"], strict=True))  # type: ignore[assignment]
        embedder = Embedder(method.to(chosen).eval(), saved.preprocessing, chosen)
        learnt = {name: value.to(chosen) for name, value in _under("learnt.", tensors).items()}
        loaded = Classifier(saved.classes, embedder, learnt, saved.names, saved.prompt, saved.scale)
        then, now = (each.clamp_min(-100) for each in (tensors["check"], loaded._check_logits))
    if (now - then).abs().max() > TOLERANCE * (then.max() - then.min()) + 1e-4:
        raise UserError(
            f"{path} no longer gives the answers that it gave when it was saved. The file is "
            f"damaged, or the code of {saved.method} has changed."
        )
    return loaded


def _under(prefix: str, tensors: Tensors) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}
