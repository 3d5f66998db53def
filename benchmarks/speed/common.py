"""What both sides start from: the same images, weights and episode sizes, in float32."""

import copy
import json
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fslbench.backbones.blocks import ConvBlock
from fslbench.data.episodes import sample, stream
from fslbench.engine.evaluation import evaluate
from fslbench.engine.fitting import Fitter
from fslbench.engine.loop import Loop
from fslbench.methods.feeds import TrainingData
from fslbench.runs.experiment import Experiment
from fslbench.specs.request import make_request
from fslbench.tensors.devices import true_float32
from fslbench.tensors.weights import restore, snapshot


class Done(NamedTuple):
    units: int
    result: str  # an accuracy or a loss
    seconds: float | None = None  # where only a part of the work counts
    reached: bool = True  # whether a race ended at its goal


Work = Callable[[], Done]
# A GPU needs many steps, or setting up would be the measurement.
MORE_STEPS = 30 if torch.cuda.is_available() else 1


def source_of(dataset: str) -> str | None:
    source: str | None = json.loads(os.environ["FSLBENCH_SPEED_SOURCES"]).get(dataset)
    return source


def fitter(method: str, dataset: str, precision: str = "float32", **arguments: Any) -> Fitter:
    chosen = {"source": source_of(dataset), "protocol": {"precision": precision}} | arguments
    return Experiment(make_request(method=method, dataset=dataset, **chosen)).fitter


def our_evaluation(fitted: Fitter, count: int, embed_first: bool = False) -> Work:
    """Sampling, embedding and scoring, as `fslbench run` does them."""
    part, shape = fitted.benchmark.scored, fitted.benchmark.shape
    features = fitted.embedder.whole(part) if embed_first else None

    @true_float32()
    def work() -> Done:
        episodes = sample(part, shape, count, stream("speed"))
        inputs = features or fitted.embedder.for_episodes(part, episodes)
        return Done(count, f"{evaluate(fitted.method, inputs, episodes).mean():.1f}%")

    return work


def training_data(fitted: Fitter) -> TrainingData:
    part = fitted.benchmark.train
    return TrainingData(part, fitted.embedder.images(part), fitted.method.context.characters)


def our_training(fitted: Fitter, units_per_step: int) -> Work:
    """The training loop of `fslbench run`, without validation."""
    (stage,), method, data = fitted.stages, fitted.method, training_data(fitted)
    start = snapshot(method)

    @true_float32()
    def work() -> Done:
        restore(method, start)
        with TemporaryDirectory() as folder:
            loop: Any = Loop(stage, method, data, None, 0, Path(folder) / "0.checkpoint")
            loop._metered = nullcontext  # Once in a stage, but much of these few steps.
            history = loop.run()
        return Done(stage.steps * units_per_step, f"loss {history.points[-1].loss:.2f}")

    return work


def plain_network(backbone: Any, *ending: nn.Module) -> nn.Sequential:
    """One of our backbones as its papers write it, with a copy of our weights."""

    def plain(module: nn.Module) -> nn.Module:
        if not isinstance(module, ConvBlock):
            for name, child in module.named_children():
                setattr(module, name, plain(child))
            return module
        norm = nn.BatchNorm2d(module.conv.out_channels)
        norm.load_state_dict(module.norm.state_dict())
        pool = [nn.MaxPool2d(2)] * module.pooled
        return nn.Sequential(module.conv, norm, nn.ReLU(inplace=True), *pool)

    network = nn.Sequential(plain(copy.deepcopy(backbone.network)), *ending).train()
    return network.to(next(backbone.parameters()).device).to(memory_format=torch.contiguous_format)


class InMemory(torch.utils.data.Dataset[tuple[Tensor, int]]):
    """Decoded and normalised beforehand, as with EasyFSL's `load_on_ram`."""

    def __init__(self, fitted: Fitter, part: Any, values: Tensor | None = None) -> None:
        everything = np.arange(len(part))
        self.values = fitted.embedder.images(part)[everything].cpu() if values is None else values
        self.labels: list[int] = part.labels.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.values[index], self.labels[index]

    def get_labels(self) -> list[int]:
        return self.labels


def easyfsl_loader(dataset: Any, shape: Any, count: int) -> Any:
    from easyfsl.samplers import TaskSampler

    # It passes `data_source`, which torch's Sampler no longer takes.
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None  # type: ignore
    sampler = TaskSampler(dataset, shape.ways, shape.shots, shape.queries, count)
    collate = sampler.episodic_collate_fn
    return torch.utils.data.DataLoader(dataset, batch_sampler=sampler, collate_fn=collate)


def easyfsl_evaluation(fitted: Fitter, model: Any, dataset: Any, count: int) -> Done:
    from easyfsl.utils import evaluate

    loader = easyfsl_loader(dataset, fitted.benchmark.shape, count)
    accuracy = evaluate(model, loader, device=str(fitted.device), use_tqdm=False)
    return Done(count, f"{100 * accuracy:.1f}%")
