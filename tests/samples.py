"""Small datasets, plugins and records that tests make for themselves."""

import io
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

import fslbench
from fslbench.results.store import ResultStore
from fslbench.support.fingerprint import digest

ROOT = Path(__file__).parents[1]
EXAMPLE_PLUGIN = ROOT / "plugins/example/fslbench_example.py"
COMMAND = [sys.executable, "-m", "fslbench"]
SMALL = {"queries": 3, "episodes": 20, "recipe": "smoke", "protocol": {"image_size": 16}}
SMALL_FLAGS = "--queries 3 --episodes 20 --recipe smoke --protocol image_size=16"


def make_classes(names, images, side=16, seed=0):
    """Each class is a coarse pattern of its own under noise."""
    classes = {}
    for name in names:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        pattern = (
            (random.uniform(20, 200, 3) + random.uniform(-40, 60, (4, 4, 3)))
            .repeat(side // 4, 0)
            .repeat(side // 4, 1)
        )
        noisy = pattern + random.normal(0, 12, (images, 1, 1, 3))
        noisy = noisy + random.normal(0, 30, noisy.shape)
        classes[name] = list(noisy.clip(0, 255).astype(np.uint8))
    return classes


def png(pixels):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, "PNG")
    return output.getvalue()


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_folders(root, classes, pattern="{label}/{number}.png"):
    for label, images in classes.items():
        for number, pixels in enumerate(images):
            write(Path(root) / pattern.format(label=label, number=number), png(pixels))
    return Path(root)


def small_run(method, dataset, **changes):
    return fslbench.run(method, dataset, **SMALL | changes)


def pixel_run(dataset, **changes):
    return small_run("nearest-pixel", dataset, plugins=[EXAMPLE_PLUGIN], **changes)


def write_plugin(path, logits, name="mine", body="", header=""):
    """A method whose `classify` returns an expression, which may use the honest `nearest`."""
    return write(
        path,
        f"""
import torch
import fslbench
{header}

class Mine(fslbench.Method):
    name = {name!r}
{body}
    def classify(self, task):
        query = task.query.flatten(2)
        nearest = -torch.cdist(query, task.class_means().flatten(2))
        return {logits}

@fslbench.hookimpl
def fslbench_methods():
    return [Mine]
""",
    )


def store_record(method, scores, **changes):
    fields = {
        "method": method,
        "dataset": "omniglot",
        "split": "vinyals",
        "backbone": "conv4",
        "recipe": "fast",
        "ways": 5,
        "shots": 1,
        "queries": 15,
        "seed": 0,
        "on": "test",
        "transductive": False,
        "accuracy": float(np.mean(scores)),
        "ci95": None,
        "episodes_id": "episodes",
        "episode_accuracies": list(map(float, scores)),
    } | changes
    record = fslbench.Record(**{"weights_id": digest(repr(fields))} | fields)
    record.id = record.true_id
    ResultStore("results").save(record)
    return record


def stored_runs():
    return ResultStore("results").records()


def make_method(name, shape=(1, 28, 28), recipe="smoke", backbone=None, **options):
    """An untrained method, without a dataset."""
    from fslbench.backbones.base import Precomputed
    from fslbench.methods.blueprint import Blueprint
    from fslbench.plugin.registry import Registry
    from fslbench.runs import choices
    from fslbench.specs.request import make_request

    registry, channels = Registry(), shape[0] if len(shape) > 1 else 1
    method = registry.get("method", name)
    setting = fslbench.Setting(
        shape,
        (0.5,) * channels,
        (0.25,) * channels,
        characters=channels == 1,
        train_classes=20,
        train_images=400,
        ways=5,
        shots=1,
        images_per_class=20,
    )
    network = choices.method_backbone(
        method, make_request(recipe=recipe, backbone=backbone), registry
    )
    chosen, _ = choices.split_options(method, None, method.recipe(recipe, setting) | options)
    network = Precomputed if len(shape) == 1 else network
    return Blueprint.of(method, chosen, setting, network).new_method()


def make_task(shape, episodes=2, ways=5, shots=1, queries=3, seed=0, noise=1.0):
    import torch

    generator = torch.Generator().manual_seed(seed)
    centres = torch.randn(episodes, ways, *shape, generator=generator)

    def around(count):
        labels = torch.arange(ways).repeat(count)
        spread = noise * torch.randn(episodes, len(labels), *shape, generator=generator)
        return centres[:, labels] + spread, labels.expand(episodes, -1)

    (support, labels), (query, answers) = around(shots), around(queries)
    return fslbench.TrainingTask(support, labels, query, ways, query_labels=answers)
