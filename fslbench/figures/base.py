"""The plugin contract for figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar

lazy import matplotlib.figure

from fslbench.results.record import Record
lazy from fslbench.runs.models import Model, load_model


class Figure:
    """A picture of some stored runs. A subclass gives its `name`, `methods` and `draw`."""

    name: ClassVar[str]
    methods: ClassVar[Sequence[str]]  # whose runs it can show

    def __init__(self, plugins: Iterable[Path | str] = ()) -> None:
        self._plugins = tuple(plugins)

    def draw(self, canvas: matplotlib.figure.Figure, runs: Sequence[Record]) -> None:
        """Draw runs of one dataset, which are current and on the same classes."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(self, canvas, runs)")

    def model(self, run: Record) -> Model:
        """A run's trained model, on the CPU."""
        return load_model(run, self._plugins, "cpu")
