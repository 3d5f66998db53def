"""Commands that put a trained or pretrained model to use."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy from tabulate import tabulate

import fslbench
from fslbench.cli import arguments as shared
from fslbench.cli.arguments import DEFAULT_RESULTS, echo, pairs, print_json, quiet_stdout
from fslbench.support.console import printable, say


def predict(
    images: Annotated[list[Path] | None, Argument(help="Images, or folders of them.")] = None,
    support: Annotated[
        Path | None, Option(help="A folder of class folders: the labelled examples.")
    ] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="NAME,NAME...", help="For CLIP, in place of --support.")
    ] = None,
    prompt: Annotated[str | None, Option(help="For CLIP: a text with {} for a name.")] = None,
    run: Annotated[str | None, Option(help="A selector of the finished run to use.")] = None,
    method: Annotated[str | None, Option(help="One that needs no training classes.")] = None,
    settings: shared.Settings = None,
    backbone: Annotated[str | None, Option(help="A pretrained one: timm:NAME, clip:ARCH.")] = None,
    weights: shared.Weights = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Keep the classifier.")] = None,
    classifier: Annotated[Path | None, Option(metavar="FILE", help="Use a kept one.")] = None,
    device: shared.Device = "auto",
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
    json: shared.Json = False,
) -> None:
    """Label new images, from a few examples of each class or from the classes' names."""
    with quiet_stdout():
        predictions = fslbench.predict(
            support,
            images,
            classes=classes[0].split(",") if classes and len(classes) == 1 else classes,
            prompt=prompt,
            run=run,
            method=method,
            options=pairs("--set", settings),
            backbone=backbone,
            weights=weights,
            save=save,
            classifier=classifier,
            device=device,
            plugins=plugins or (),
            results=results,
        )
    if save:
        say(f"Saved the classifier as {save}.")
    if json:
        print_json([asdict(prediction) for prediction in predictions])
    elif predictions:
        rows = [
            (printable(each.file), each.label, f"{each.probability:.3f}") for each in predictions
        ]
        echo(tabulate(rows, ["File", "Label", "Probability"], disable_numparse=True))


def export(
    run: Annotated[str, Argument(help="A selector of a finished run.")],
    output: Annotated[Path, Option(metavar="FILE.safetensors", help="Where to write it.")],
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
) -> None:
    """Write a run's trained backbone to a file, which --weights reads."""
    with quiet_stdout():
        path = fslbench.export(run, output, plugins=plugins or (), results=results)
    echo(path)
