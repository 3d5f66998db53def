"""How much accuracy model selection loses: `python -m benchmarks.selection --source CIFAR100`.

Each training keeps the weights of every validation. Their true accuracy is the method's own, at 1
and 5 shots, on validation images that selection never sees. Each rule then chooses among them, on
many draws of the selection's episodes. No test class is used.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from tabulate import tabulate

from fslbench.data.episodes import Shape, sample, stream
from fslbench.data.parts import Part
from fslbench.engine import validation
from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import evaluate
from fslbench.engine.fitting import Fitter
from fslbench.engine.loop import Loop
from fslbench.methods.feeds import TrainingData
from fslbench.process import tune_allocator
from fslbench.runs.experiment import Experiment
from fslbench.specs.request import make_request
from fslbench.tensors.weights import snapshot

DRAWS, TRUE_EPISODES, TRUE_IMAGES = 50, 2000, 150
SGD = {
    "pretrain_optimizer": "sgd",
    "pretrain_halved": 0,
    "pretrain_augment": 1,
    "pretrain_weight_decay": 5e-4,
}
FEW = {"labelled": 0.02}
TRAININGS: dict[str, dict[str, Any]] = {
    "long": {"method": "simpleshot", "options": SGD | {"pretrain_steps": 6000}},
    "short": {"method": "simpleshot", "options": SGD | {"pretrain_steps": 1000}},
    "overfitting": {
        "method": "protonet",
        "protocol": FEW,
        "options": {"steps": 800, "augment": 0, "train_ways": 10, "optimizer": "adam"},
    },
}


def checkpoints(fitter: Fitter, seed: int) -> list[tuple[float, np.ndarray]]:
    """For each validation, the true accuracy and the scores [draws, episodes] that rules see."""
    trainer, val, train = fitter.pretrainer or fitter, fitter.benchmark.val, fitter.benchmark.train
    (stage,), seen = trainer.stages, val.first(validation.IMAGES_PER_CLASS)
    rest = {name: rows[-TRUE_IMAGES:] for name, rows in val.rows_by_class.items()}
    unseen, shape = Part(val.name, val.store, rest), validation.validation_shape(stage, val)
    assert shape is not None
    found = []

    def validate() -> np.ndarray:
        episodes = sample(seen, shape, DRAWS * validation.EPISODES, stream("draws"))
        scores = evaluate(trainer.method, trainer.embedder.fresh(seen, episodes), episodes)
        blueprint = replace(fitter.blueprint, pretrained=snapshot(trainer.method.backbone))
        embedder = Embedder(
            blueprint.new_method().to(fitter.device), fitter.benchmark.preprocessing, fitter.device
        )
        embedder.show_base(train.first(10))
        features = embedder.whole(unseen)
        tests = [
            sample(unseen, Shape(5, shots, 15), TRUE_EPISODES, stream(shots)) for shots in (1, 5)
        ]
        true = np.mean([evaluate(embedder.method, features, each) for each in tests])
        found.append((float(true), scores.reshape(DRAWS, -1)))
        return found[-1][1][0]

    data = TrainingData(train, trainer.embedder.images(train), characters=False)
    with tempfile.TemporaryDirectory() as folder:
        Loop(stage, trainer.method, data, validate, seed, Path(folder, "0.checkpoint")).run()
    return found


def losses(found: list[tuple[float, np.ndarray]]) -> list[str]:
    """Points below the truly best weights, for each rule: the mean, and the worst draw."""
    true, scores = np.array([each[0] for each in found]), np.stack([each[1] for each in found], 1)
    last = len(true) - 1
    earlier = scores[:, :-1].mean(2).argmax(1)
    ours = [
        best if validation.clearly_better(draw[best].tolist(), draw[last].tolist(), last) else last
        for best, draw in zip(earlier, scores, strict=True)
    ]
    lost = (true.max() - true[chosen] for chosen in (scores.mean(2).argmax(1), [last], ours))
    return [f"{each.mean():.2f} / {each.max():.2f}" for each in lost]


def main(
    trainings: Annotated[list[str] | None, typer.Argument(help=", ".join(TRAININGS))] = None,
    source: Path | None = None,
    seed: int = 0,
) -> None:
    tune_allocator()
    rows = []
    for name in trainings or TRAININGS:
        request = make_request(
            dataset="cifar100", source=source, on="val", seed=seed, **TRAININGS[name]
        )
        found = checkpoints(Experiment(request).fitter, seed)
        rows.append([name, *losses(found)])
    print(tabulate(rows, ["Training", "The highest", "Always the last", "Ours"], "github"))


typer.run(main)
