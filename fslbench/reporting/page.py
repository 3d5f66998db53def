"""`fslbench.report`: one self-contained HTML file."""

from base64 import b64encode
from collections import defaultdict
from pathlib import Path

import jinja2

from fslbench.reporting.charts import interval_chart, learning_curves
from fslbench.reporting.formats import dataset_spans
from fslbench.reporting.layout import EXTRAS, Score, Table, with_interval
from fslbench.results.grouping import arrange
from fslbench.results.statistics import LEVEL, holm
from fslbench.results.store import ResultStore
from fslbench.specs.values import spelled
from fslbench.support.console import printable
from fslbench.support.errors import UserError
from fslbench.support.files import replacing

MOST_ROWS_IN_A_MATRIX = 25


def report(results: Path | str = "results", output: Path | str = "report.html") -> Path:
    """Write the tables, intervals, paired differences, learning curves and provenance."""
    records = ResultStore(results).records()
    if not records:
        raise UserError(f"No runs are stored in {results}. Start with `fslbench run`.")
    sections = defaultdict(list)
    for record in records:
        sections[record.on, record.dataset].append(record)
    tables = [Table(arrange(sections[key]), extras=list(EXTRAS)) for key in sorted(sections)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fslbench.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"spelled": spelled, "image": _data_url}
    page = environment.get_template("report.html.jinja").render(
        tables=tables,
        records=sorted(records, key=lambda record: (record.method, record.dataset, record.shots)),
        dataset_spans=dataset_spans,
        ranked=lambda scores: sorted(scores, key=lambda score: -score.accuracy.mean),
        most_rows=MOST_ROWS_IN_A_MATRIX,
        matrix=_matrix,
        interval_chart=interval_chart,
        learning_curves=learning_curves,
        with_interval=with_interval,
    )
    with replacing(Path(output)) as draft:
        draft.write_text(printable(page, lines=True), encoding="utf-8")
    return Path(output)


def _matrix(scores: list[Score]) -> list[list[tuple[str, str]]]:
    """Row minus column as text, and "better" or "worse" where that is significant."""
    pairs = [(row, other) for row in range(len(scores)) for other in range(row)]
    gaps = [scores[row].pool.minus(scores[other].pool).shown for row, other in pairs]
    p_values = holm([1 if gap.p_value is None else gap.p_value for gap in gaps])
    cells = [[("", "")] * len(scores) for _ in scores]
    for (row, other), gap, p_value in zip(pairs, gaps, p_values, strict=True):
        for first, second, mean in ((row, other, gap.mean), (other, row, -gap.mean)):
            style = "" if p_value >= LEVEL else "better" if mean > 0 else "worse"
            cells[first][second] = with_interval(mean + 0.0, gap.ci95, "+"), style
    return cells


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg).decode()
