"""From image files to the features of a frozen timm model, with an empty cache."""

import shutil
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image

from benchmarks.speed import common
from benchmarks.speed.common import Done, Work
from fslbench.data.loading import find_dataset
from fslbench.plugin.registry import Registry
from fslbench.runs.experiment import Experiment
from fslbench.specs.request import Protocol, make_request
from fslbench.support.cache import scratch_cache

SIZE, CLASSES = 224, 5
RESNET, VIT = ("resnet18.a1_in1k", 60), ("vit_small_patch14_dinov2.lvd142m", 16)  # images a class


@cache
def _folder(images: int) -> TemporaryDirectory[str]:
    """Some of CUB's files, in a folder for each class."""
    source = common.source_of("cub")
    if source is None:
        raise SystemExit("The frozen rows need an unpacked CUB: --source cub=PATH")
    listing = find_dataset("cub", Registry(), Protocol()).locate(Path(source))
    files: dict[str, list[str]] = {}
    for example in listing.examples():
        files.setdefault(example.label, []).append(example.image)
    folder = TemporaryDirectory()
    for label in sorted(files)[:CLASSES]:
        Path(folder.name, label).mkdir()
        for file in files[label][:images]:
            shutil.copy(file, Path(folder.name, label))
    return folder


def _ours(model: str, images: int) -> Work:
    chosen = {"backbone": f"timm:{model}", "protocol": {"image_size": SIZE}, "queries": 5}
    request = make_request(method="centroid", dataset=_folder(images).name, **chosen)
    Experiment(request)  # Loading the weights is not timed on either side.

    def work() -> Done:
        with scratch_cache():
            fitted = Experiment(request).fitter
            features = fitted.embedder.whole(fitted.benchmark.scored).values
        return Done(len(features), f"length {features.norm(dim=1).mean():.1f}")

    return work


def _plain(name: str, images: int) -> Work:
    import timm

    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    size: Any = {"img_size": SIZE} if "vit" in name else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **size).eval().to(device)
    config = timm.data.config.resolve_model_data_config(model) | {"input_size": (3, SIZE, SIZE)}
    transform = timm.data.transforms_factory.create_transform(**config)
    files = sorted(Path(_folder(images).name).glob("*/*"))

    @torch.inference_mode()
    def work() -> Done:
        features = []
        for start in range(0, len(files), 32):
            batch = [transform(Image.open(file).convert("RGB")) for file in files[start:][:32]]
            features.append(model(torch.stack(batch).to(device)))
        return Done(len(files), f"length {torch.cat(features).norm(dim=1).mean():.1f}")

    return work


resnet, plain_resnet = partial(_ours, *RESNET), partial(_plain, *RESNET)
vit, plain_vit = partial(_ours, *VIT), partial(_plain, *VIT)
