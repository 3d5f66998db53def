"""Commands that run methods."""

from typing import Annotated

from typer import Argument, Exit, Option

import fslbench
from fslbench.cli import arguments as shared
from fslbench.cli.arguments import DEFAULT_RESULTS, echo, pairs, print_json, quiet_stdout
from fslbench.support.console import say
lazy from fslbench.reporting.scores import with_interval
lazy from fslbench.results.grouping import arrange
lazy from fslbench.results.record import Record
lazy from fslbench.specs.values import spelled

Seed = Annotated[int, Option(help="Seeds training. The episodes stay the same.")]
Label = Annotated[str | None, Option(help="A name for this run in tables.")]
Again = Annotated[bool, Option("--again", help="Score it even if it is stored.")]
Jobs = Annotated[int | None, Option(min=1, help="Local processes to use.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")]


def run(
    method: Annotated[str, Option(help="See `fslbench list methods`.")] = "protonet",
    dataset: shared.Dataset = "glyphs",
    source: shared.Source = None,
    split: shared.Split = None,
    ways: shared.Ways = "5",
    shots: shared.Shots = "1",
    queries: shared.Queries = 15,
    episodes: shared.Episodes = None,
    on: shared.On = "test",
    protocol: shared.Protocol = None,
    recipe: shared.Recipe = "fast",
    backbone: shared.Backbone = None,
    weights: shared.Weights = None,
    pretraining: shared.Pretraining = None,
    settings: shared.Settings = None,
    seed: Seed = 0,
    label: Label = None,
    device: shared.Device = "auto",
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
    again: Again = False,
    json: shared.Json = False,
) -> None:
    """Train and score one method, and store the result."""
    with quiet_stdout():
        record = fslbench.run(
            method,
            dataset,
            source=source,
            split=split,
            ways=ways,
            shots=shots,
            queries=queries,
            episodes=episodes,
            seed=seed,
            on=on,
            protocol=pairs("--protocol", protocol),
            label=label,
            recipe=recipe,
            backbone=backbone,
            weights=weights,
            pretraining=pretraining,
            options=pairs("--set", settings),
            device=device,
            plugins=plugins or (),
            results=results,
            again=again,
        )
    if json:
        print(record.model_dump_json())
    else:
        _echo_result(record)


def tune(
    method: Annotated[list[str], Option(help="A method to tune. Give one or several.")],
    more: Annotated[list[str] | None, Argument(metavar="", hidden=True)] = None,
    trials: Annotated[int, Option(help="For each method, on validation classes.")] = 30,
    dataset: shared.Dataset = "glyphs",
    source: shared.Source = None,
    split: shared.Split = None,
    ways: shared.Ways = "5",
    shots: shared.Shots = "1",
    queries: shared.Queries = 15,
    episodes: shared.Episodes = None,
    protocol: shared.Protocol = None,
    recipe: shared.Recipe = "fast",
    backbone: shared.Backbone = None,
    weights: shared.Weights = None,
    pretraining: shared.Pretraining = None,
    settings: shared.Settings = None,
    seed: Seed = 0,
    label: Label = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    device: shared.Device = "auto",
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
    again: Again = False,
    json: shared.Json = False,
) -> None:
    """Give methods equal searches on validation classes, and score each one's best setting."""
    with quiet_stdout():
        records = fslbench.tune(
            [*method, *(more or ())],
            dataset,
            trials=trials,
            jobs=jobs,
            scheduler=scheduler,
            source=source,
            split=split,
            ways=ways,
            shots=shots,
            queries=queries,
            episodes=episodes,
            seed=seed,
            protocol=pairs("--protocol", protocol),
            label=label,
            recipe=recipe,
            backbone=backbone,
            weights=weights,
            pretraining=pretraining,
            options=pairs("--set", settings),
            device=device,
            plugins=plugins or (),
            results=results,
            again=again,
        )
    if json:
        print_json([record.model_dump(mode="json") for record in records])
    else:
        for record in records:
            _echo_result(record)


def _echo_result(record: Record) -> None:
    grid = arrange([record])
    marks = ", transductive" * record.transductive + ", outside data" * record.outside_data
    marks += ", validation images" * record.uses_validation
    echo(f"{grid.rows[0].full_title}{marks} on {grid.title(grid.columns[0])}")
    if tuning := record.tuning:
        echo(
            f"Best on validation classes: {spelled(tuning.best) or 'the defaults'}, with "
            f"{tuning.val_accuracy:.2f} % (the defaults: {tuning.default_val_accuracy:.2f} %)"
        )
    measure = grid.rows[0].pool(grid.columns[0]).accuracy
    echo(f"Accuracy {with_interval(record.accuracy, measure.shown.ci95)} %, run {record.id}")
    if measure.counts_images and record.ci95 is not None:
        echo(f"± covers which images the data happens to hold. Episodes alone: ± {record.ci95:.2f}")


def sweep(
    suite: Annotated[str, Argument(help="A name (see `fslbench list suites`) or a TOML file.")],
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    recipe: Annotated[str | None, Option(help="Use this recipe for every run.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the runs.")] = False,
    device: shared.Device = "auto",
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
) -> None:
    """Run whatever a suite still lacks, then print its table."""
    with quiet_stdout():
        outcomes = fslbench.sweep(
            suite,
            jobs=jobs,
            scheduler=scheduler,
            recipe=recipe,
            dry_run=dry_run,
            device=device,
            plugins=plugins or (),
            results=results,
        )
    if dry_run:
        echo("\n".join(outcome.title for outcome in outcomes))
        return
    echo(fslbench.table(results, suite=suite, recipe=recipe))
    if failures := [outcome for outcome in outcomes if outcome.error]:
        say(f"\n{len(failures)} of {len(outcomes)} runs failed:")
        for failure in failures:
            say(f"  {failure.title}: {failure.error}")
        raise Exit(1)


def check(
    method: Annotated[str, Argument(help="See `fslbench list methods`.")],
    backbone: shared.Backbone = None,
    pretraining: shared.Pretraining = None,
    settings: shared.Settings = None,
    device: shared.Device = "auto",
    plugins: shared.Plugins = None,
) -> None:
    """Test that a method keeps the plugin contract and does not leak. Exits with 1 if not."""
    with quiet_stdout():
        verdicts = fslbench.check(
            method,
            backbone=backbone,
            pretraining=pretraining,
            options=pairs("--set", settings),
            device=device,
            plugins=plugins or (),
        )
    echo(verdicts)
    if not verdicts:
        raise Exit(1)
