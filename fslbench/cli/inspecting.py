"""Commands that show what there is: plugins, data, episodes and the cache."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy from rich.filesize import decimal
lazy from tabulate import tabulate

import fslbench
from fslbench.cli import arguments as shared
from fslbench.cli.arguments import echo, pairs, print_json, quiet_stdout
from fslbench.support.errors import UserError
lazy from fslbench.cli.catalogue import as_text, catalogue, options_in_a_run
lazy from fslbench.support.cache import KINDS, cache_root


def list_(
    kind: Annotated[
        str, Argument(metavar="methods|pretrainings|datasets|samplers|backbones|figures|suites")
    ],
    name: Annotated[str | None, Argument(help="A method or a pretraining.")] = None,
    dataset: shared.Dataset = "glyphs",
    source: shared.Source = None,
    split: shared.Split = None,
    ways: shared.Ways = "5",
    shots: shared.Shots = "1",
    queries: shared.Queries = 15,
    protocol: shared.Protocol = None,
    recipe: shared.Recipe = "fast",
    backbone: shared.Backbone = None,
    weights: shared.Weights = None,
    pretraining: shared.Pretraining = None,
    plugins: shared.Plugins = None,
    json: shared.Json = False,
) -> None:
    """List what is installed, or NAME's options with the values that `run` gives them."""
    with quiet_stdout():
        if name is None:
            heading, entries = "", catalogue(kind, plugins or ())
        else:
            heading, entries = options_in_a_run(
                kind,
                name,
                dataset=dataset,
                source=source,
                split=split,
                ways=ways,
                shots=shots,
                queries=queries,
                protocol=pairs("--protocol", protocol),
                recipe=recipe,
                backbone=backbone,
                weights=weights,
                pretraining=pretraining,
                plugins=plugins,
            )
    if json:
        print_json(entries)
    else:
        echo(f"{heading}\n\n{as_text(entries, shutil.get_terminal_size().columns)}".strip())


def data(
    dataset: Annotated[str, Argument(help="A name, a folder or a file.")],
    source: shared.Source = None,
    split: shared.Split = None,
    sheet: Annotated[Path | None, Option(help="Where to write the contact sheet.")] = None,
    protocol: shared.Protocol = None,
    plugins: shared.Plugins = None,
    json: shared.Json = False,
) -> None:
    """Prepare a dataset and describe it."""
    with quiet_stdout():
        description = fslbench.describe(
            dataset,
            source=source,
            split=split,
            sheet=sheet,
            protocol=pairs("--protocol", protocol),
            plugins=plugins or (),
        )
    if json:
        print_json(asdict(description))
    else:
        echo(description)


def episodes(
    dataset: shared.Dataset = "glyphs",
    source: shared.Source = None,
    split: shared.Split = None,
    ways: shared.Ways = "5",
    shots: shared.Shots = "1",
    queries: shared.Queries = 15,
    episodes: shared.Episodes = None,
    on: shared.On = "test",
    protocol: shared.Protocol = None,
    plugins: shared.Plugins = None,
    output: Annotated[Path | None, Option(help="A CSV file, in place of stdout.")] = None,
) -> None:
    """Export the test episodes as CSV: episode, role, file, label."""
    with quiet_stdout():
        text = fslbench.export_episodes(
            output,
            dataset=dataset,
            source=source,
            split=split,
            ways=ways,
            shots=shots,
            queries=queries,
            episodes=episodes,
            on=on,
            protocol=pairs("--protocol", protocol),
            plugins=plugins,
        )
    echo(output or text.rstrip("\n"))


def cache(
    kinds: Annotated[list[str] | None, Argument(help="The kinds to clear. [default: all]")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete the entries.")] = False,
) -> None:
    """Show what takes the cache's space, or clear it. Results and your own data are never in it."""
    if clear:
        echo(f"Freed {decimal(fslbench.clear_cache(kinds or KINDS))}.")
        return
    if kinds:
        raise UserError("Kinds go with --clear, as in `fslbench cache --clear features`.")
    usage = fslbench.cache_usage()
    rows = [(kind, count, decimal(size), KINDS[kind]) for kind, (count, size) in usage.items()]
    echo(f"{cache_root()}\n\n{tabulate(rows, ['Kind', 'Entries', 'Size', 'What it holds'])}")
