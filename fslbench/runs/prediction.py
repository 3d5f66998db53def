"""`fslbench.predict`: class names for new images, from a few labelled ones or from names alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fslbench.data.dataset import Dataset, OwnFiles
from fslbench.data.image_store import class_name, open_store
from fslbench.data.loading import preprocessing_for
from fslbench.data.near_duplicates import originals
from fslbench.data.parts import Part, check_names
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import adapts
from fslbench.methods.blueprint import Blueprint
from fslbench.methods.options import Context, Setting
from fslbench.plugin.registry import Registry
from fslbench.results.selectors import select_run
from fslbench.results.store import ResultStore
from fslbench.runs import choices
from fslbench.runs.calibration import calibrating_scale
from fslbench.runs.classifier import Classifier, NearestCentroid, Prediction, load_classifier
from fslbench.runs.models import load_model
from fslbench.runs.new_images import Paths, image_files
from fslbench.specs.request import Request, make_request
from fslbench.support.console import say
from fslbench.support.errors import UserError, blaming
from fslbench.tensors.devices import choose_device, seeded, to_device, true_float32
from fslbench.tensors.task import Task

DEFAULT_BACKBONE = "timm:resnet18.a1_in1k"
METHOD_FOR_NAMES = "zero-shot"
# For each argument, those that it leaves nothing to decide.
EXCLUDES = {
    "classifier": ("support", "classes", "prompt", "run", "method", "backbone", "weights", "set"),
    "run": ("backbone", "weights", "method", "set"),
    "support": ("classes",),
}


def predict(
    support: Path | str | None = None,
    images: Paths | None = None,
    *,
    classes: Sequence[str] | None = None,
    prompt: str | None = None,
    run: str | None = None,
    method: Any = None,
    options: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    weights: Path | str | None = None,
    save: Path | str | None = None,
    classifier: Path | str | None = None,
    device: str = "auto",
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
) -> list[Prediction]:
    """Label images, or folders of them, with the classes of `support`, which may be unequal.

    `run` selects a finished run, whose method does the work. Otherwise `method`, or else the
    nearest class mean, works on a pretrained `backbone`. With CLIP, the names of the `classes`
    can stand in for the support. `save` writes a file that `classifier` reads.
    """
    _check_arguments({**locals(), "set": options})
    files = image_files(images or ()) if images or not save else []
    if classifier:
        made = load_classifier(classifier, device=device, plugins=plugins)
    else:
        request = make_request(
            method=method or (METHOD_FOR_NAMES if classes else NearestCentroid),
            backbone=backbone,
            weights=weights,
            options=options,
            protocol={"prompt": prompt},
            device=device,
            plugins=plugins,
        )
        embedder, usual = _of_run(run, request, results) if run else (_untrained(request), None)
        if embedder.method.transductive:
            raise UserError(
                f"{embedder.method.name} is transductive: an image's label would depend on the "
                "other images, and be wrong unless their classes are balanced. Choose an "
                "inductive one."
            )
        prompt = prompt or usual or Dataset.prompt
        with blaming(f"The method {embedder.method.name}"), seeded("predict"), true_float32():
            if support:
                made = _of_support(embedder, Path(support).expanduser().absolute(), prompt)
            else:
                made = _of_names(embedder, classes or (), prompt)
    if not made.calibrated:
        say("The probabilities are not calibrated: that takes a few images of each class.")
    if save:
        made.save(save)
    return made.predict(files) if files else []


def _check_arguments(given: Mapping[str, Any]) -> None:
    for name, others in EXCLUDES.items():
        for other in filter(given.get, others) if given[name] else ():
            raise UserError(f"Give either --{name} or --{other}.")
    if not (given["support"] or given["classes"] or given["classifier"]):
        raise UserError("Missing --support (labelled images), --classes (names) or --classifier.")
    if isinstance(given["classes"], str):
        raise UserError("`classes` must be a list of names.")


def _of_run(run: str, request: Request, results: Path | str) -> tuple[Embedder, str]:
    record = select_run(ResultStore(results).records(), run)
    if record.image_size is None:
        raise UserError(f"Run {record.id} used precomputed features, so it can't read images.")
    model = load_model(record, request.plugins, request.device)
    return model.embedder, model.prompt


def _untrained(request: Request) -> Embedder:
    """A method that needs no training classes, on a frozen backbone."""
    registry, device = Registry(request.plugins), choose_device(request.device)
    kind = choices.find_method(request, registry)
    choices.check_installed(kind)
    if kind.default_backbone and not (request.backbone or request.weights or kind.uses_names):
        request = request.model_copy(update={"backbone": DEFAULT_BACKBONE})
    dataset = Dataset()
    backbone = choices.method_backbone(
        kind, request.model_copy(update={"dataset": dataset}), registry
    )
    if backbone and not backbone.frozen:
        raise UserError(
            f"The backbone {backbone.name} is untrained. Give timm:NAME, clip:ARCH, --weights, or "
            "a finished --run."
        )
    if backbone and (reason := kind.unsuited_to(backbone)):
        raise UserError(f"{kind.name} {reason}")
    preprocessing = preprocessing_for(dataset, backbone, request.protocol)
    shape = (preprocessing.channels, preprocessing.size, preprocessing.size)
    context = Context(
        shape, preprocessing.mean, preprocessing.std, bool(backbone and backbone.characters)
    )
    setting = Setting(**vars(context), ways=5, shots=5, images_per_class=1)
    recipe = choices.recipe_values(kind, None, request.recipe, setting)
    options, _ = choices.split_options(kind, None, recipe | request.options)
    method = Blueprint.of(kind, options, context, backbone).new_method()
    if method.needs_base or any(stage.trains for stage in method.stages()):
        raise UserError(f"{kind.name} needs training classes. Run it, and give that --run.")
    return Embedder(method.to(device).eval(), preprocessing, device)


def _of_support(embedder: Embedder, folder: Path, prompt: str) -> Classifier:
    method, preprocessing = embedder.method, replace(embedder.preprocessing, crop=False)
    store = open_store(OwnFiles(folder).generate(), OwnFiles, preprocessing, folder)
    part = Part("support", store, store.rows_by_class)
    if len(part.classes) < 2 or store.holds_features:
        raise UserError(f"{folder} must hold images of at least two classes.")
    if method.uses_names:
        check_names(part.names, prompt)
    features = embedder.embed(embedder.images(part), np.arange(len(part)))[None]
    labels = to_device(part.labels[None], embedder.device)
    task = Task(
        features, labels, features[:, :0], len(part.classes), names=[part.names], prompt=prompt
    )
    # A near-duplicate that is held out would be too easy.
    firsts = np.unique(originals(store)[part.rows] * len(part.classes) + part.labels, True)[1]
    distinct = sorted(firsts.tolist())
    scale = calibrating_scale(
        method, replace(task, support=features[:, distinct], labels=labels[:, distinct])
    )
    # The new images get the support's size and scale.
    like_support = replace(
        preprocessing,
        stored_size=store.inputs.shape[-1],
        pixel_range=store.pixel_range or preprocessing.pixel_range,
    )
    return _fitted(Embedder(method, like_support, embedder.device), task, part.classes, scale)


def _of_names(embedder: Embedder, names: Sequence[str], prompt: str) -> Classifier:
    method, classes = embedder.method, list(dict.fromkeys(filter(None, map(class_name, names))))
    if not method.uses_names:
        raise UserError(f"{method.name} uses no class names, so it needs a --support.")
    if len(classes) < 2:
        raise UserError("Give the names of at least two classes.")
    check_names(classes, prompt)
    with torch.no_grad():
        nothing = method.embed(torch.zeros(1, *method.context.shape, device=embedder.device))[
            None, :0
        ]
    labels = nothing.new_empty(1, 0, dtype=torch.long)
    words = [name.replace("_", " ") for name in classes]
    task = Task(nothing, labels, nothing, len(classes), names=[words], prompt=prompt)
    size = embedder.preprocessing.size
    whole = replace(embedder.preprocessing, stored_size=size, crop=False)
    return _fitted(Embedder(method, whole, embedder.device), task, classes, None)


@torch.no_grad()
def _fitted(embedder: Embedder, task: Task, classes: list[str], scale: float | None) -> Classifier:
    method = embedder.method
    learnt = (
        method.adapt(task) if adapts(method) else {"support": task.support, "labels": task.labels}
    )
    return Classifier(classes, embedder, learnt, task.names[0], task.prompt, scale)
