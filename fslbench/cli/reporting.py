"""Commands that read results."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fslbench
from fslbench.cli import arguments as shared
from fslbench.cli.arguments import DEFAULT_RESULTS, echo, print_json, quiet_stdout
lazy from fslbench.reporting.scores import with_interval

Selector = Annotated[str, Argument(help="A method, label or run id, or METHOD:KEY=VALUE,...")]
Datasets = Annotated[list[str] | None, Option("--dataset", help="Show only this dataset.")]
Shots = Annotated[list[str] | None, Option(help="Show only this number of shots.")]
Suite = Annotated[str | None, Option(help="Show only this suite's runs, in its order.")]
Recipe = Annotated[str | None, Option(help="Show only this recipe.")]
On = Annotated[str | None, Option(metavar="test|val", help="The classes scored. [default: test]")]
MEASURES = "worst, times, balanced, log-loss, calibration, parameters, memory, classes, confusions"


def table(
    results: shared.Results = DEFAULT_RESULTS,
    format: Annotated[str, Option(metavar="text|markdown|latex|tabular|csv|json")] = "text",
    method: Annotated[
        list[str] | None, Option(metavar="SELECTOR", help="Show only these runs.")
    ] = None,
    datasets: Datasets = None,
    shots: Shots = None,
    suite: Suite = None,
    recipe: Recipe = None,
    on: On = None,
    columns: Annotated[
        list[str] | None, Option(metavar="OPTION,...", help="Give options a column each.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="SELECTOR", help="Add differences.")] = None,
    show: Annotated[list[str] | None, Option(metavar="MEASURE", help=f"Add {MEASURES}.")] = None,
    published: Annotated[bool, Option("--published", help="Add the papers' rows.")] = False,
    caption: Annotated[str | None, Option(help="The caption's first sentence.")] = None,
    latex_label: Annotated[str | None, Option(help="For \\ref.")] = None,
    width: Annotated[
        int | None, Option(min=20, help="Characters in a line of text or Markdown.")
    ] = None,
) -> None:
    """Print the stored runs as a table in the papers' style."""
    text = fslbench.table(
        results,
        format=format,
        methods=method or (),
        datasets=datasets or (),
        shots=shots or (),
        suite=suite,
        recipe=recipe,
        on=on,
        columns=columns or (),
        baseline=baseline,
        show=show or (),
        published=published,
        caption=caption,
        latex_label=latex_label,
        width=width,
    )
    echo(text)


def compare(
    first: Selector,
    second: Selector,
    on: On = None,
    results: shared.Results = DEFAULT_RESULTS,
    json: shared.Json = False,
) -> None:
    """Test whether one method beats another, episode by episode."""
    comparisons = fslbench.compare(first, second, results, on=on)
    if json:
        print_json([asdict(comparison) for comparison in comparisons])
        return
    for each in comparisons:
        p_value = "" if each.p_value is None else f", p = {each.p_value:.2g}"
        echo(f"{each.setting}\n  {each.first} minus {each.second}")
        echo(
            f"  {with_interval(each.difference, getattr(each, each.interval), '+')} points{p_value}"
        )
        echo(f"  {each.wins} wins, {each.losses} losses, {each.ties} ties\n  {each.verdict}")


def report(
    results: shared.Results = DEFAULT_RESULTS,
    output: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    suite: Suite = None,
) -> None:
    """Write one HTML file with the tables, plots and provenance of the stored runs."""
    echo(fslbench.report(results, output, suite=suite))


def plot(
    figure: Annotated[str, Argument(help="See `fslbench list figures`.")],
    selectors: Annotated[list[str] | None, Argument(help="The runs to draw.")] = None,
    output: Annotated[Path | None, Option(help="A .png, .svg or .pdf file.")] = None,
    datasets: Datasets = None,
    shots: Shots = None,
    suite: Suite = None,
    recipe: Recipe = None,
    on: On = None,
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
) -> None:
    """Draw a figure of stored runs: shots, classes, cost, curves, or a plugin's."""
    with quiet_stdout():
        path = fslbench.plot(
            figure,
            *(selectors or ()),
            output=output,
            datasets=datasets or (),
            shots=shots or (),
            suite=suite,
            recipe=recipe,
            on=on,
            plugins=plugins or (),
            results=results,
        )
    echo(path)
