"""Commands that read results."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fslbench
from fslbench.cli import arguments as shared
from fslbench.cli.arguments import DEFAULT_RESULTS, echo, print_json, quiet_stdout

Selector = Annotated[str, Argument(help="A method, label or run id, or METHOD:KEY=VALUE,...")]


def table(
    results: shared.Results = DEFAULT_RESULTS,
    format: Annotated[str, Option(metavar="text|markdown|latex|csv|json")] = "text",
    dataset: Annotated[list[str] | None, Option(help="Show only this dataset.")] = None,
    suite: Annotated[str | None, Option(help="Show only this suite's runs.")] = None,
    recipe: Annotated[str | None, Option(help="Show only this recipe.")] = None,
    on: Annotated[str | None, Option(metavar="test|val", help="[default: test]")] = None,
    baseline: Annotated[str | None, Option(metavar="SELECTOR", help="Add differences.")] = None,
    show: Annotated[list[str] | None, Option(metavar="worst|times", help="Add columns.")] = None,
    published: Annotated[bool, Option("--published", help="Add the papers' rows.")] = False,
) -> None:
    """Print the stored runs as a table in the papers' style."""
    text = fslbench.table(
        results,
        format=format,
        datasets=dataset or (),
        suite=suite,
        recipe=recipe,
        on=on,
        baseline=baseline,
        show=show or (),
        published=published,
    )
    echo(text)


def compare(
    first: Selector,
    second: Selector,
    results: shared.Results = DEFAULT_RESULTS,
    json: shared.Json = False,
) -> None:
    """Test whether one method beats another, episode by episode."""
    from fslbench.reporting.layout import with_interval

    comparisons = fslbench.compare(first, second, results)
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
) -> None:
    """Write one HTML file with the tables, plots and provenance of the stored runs."""
    echo(fslbench.report(results, output))


def plot(
    figure: Annotated[str, Argument(help="See `fslbench list figures`.")],
    selectors: Annotated[list[str] | None, Argument(help="The runs to draw.")] = None,
    output: Annotated[Path | None, Option(help="A .png, .svg or .pdf file.")] = None,
    plugins: shared.Plugins = None,
    results: shared.Results = DEFAULT_RESULTS,
) -> None:
    """Draw one of the plugins' figures from stored runs."""
    with quiet_stdout():
        path = fslbench.plot(
            figure, *(selectors or ()), output=output, plugins=plugins or (), results=results
        )
    echo(path)
