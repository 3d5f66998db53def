"""Test episodes as CSV, for code outside the harness."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fslbench.data.benchmark import Benchmark
from fslbench.plugin.registry import Registry
from fslbench.reporting.formats import write_csv
from fslbench.specs.request import make_request
from fslbench.support.files import replacing


def export_episodes(output: Path | str | None = None, **arguments: Any) -> str:
    """The episodes that `run` scores with the same arguments. Also written to `output`, if given.

    The columns are episode, role, file and label, and for Omniglot `rotation`, in degrees
    anticlockwise.
    """
    request = make_request(**arguments)
    benchmark = Benchmark(request, Registry(request.plugins))
    part, episodes = benchmark.scored, benchmark.episodes

    def rows() -> Iterator[dict[str, Any]]:
        for number, episode in enumerate(episodes):
            for role in ("support", "validation", "query"):
                for position in () if (held := getattr(episode, role)) is None else held[0]:
                    yield {
                        "episode": number,
                        "role": role,
                        "file": part.store.files[part.rows[position]],
                        "label": part.classes[part.labels[position]],
                        **({"rotation": 90 * part.turns[position]} if part.rotations else {}),
                    }

    text = write_csv(["episode", "role", "file", "label"] + ["rotation"] * part.rotations, rows())
    if output:
        with replacing(Path(output)) as draft:
            draft.write_text(text, encoding="utf-8")
    return text
