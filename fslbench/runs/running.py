"""`fslbench.run`: answer from the result store, or do the work and store it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.runs.jobs import RunJob, fulfil
from fslbench.specs.request import Recipe, Request, make_request


def run(
    method: Any = "protonet",
    dataset: Any = "glyphs",
    *,
    source: Path | str | None = None,
    split: Path | str | None = None,
    ways: int | str = 5,
    shots: int | str = 1,
    queries: int = 15,
    episodes: int | None = None,
    seed: int = 0,
    on: str = "test",
    protocol: Mapping[str, Any] | None = None,
    label: str | None = None,
    recipe: Recipe | str = "fast",
    backbone: str | None = None,
    weights: Path | str | None = None,
    pretraining: Any = None,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
    again: bool = False,
) -> Record:
    """Train and score one method in one setting, and store the record under `results`.

    A run that is already stored there is not repeated, unless `again` is true.

    - `method` and `pretraining` are names or classes.
    - `dataset` is a name, a path, or a torch dataset of (image, label). `source` is a local copy
      of a named one, and `split` is the name or the file of a split of its classes.
    - `ways`, `shots`, `queries` and `episodes` size the test, and `on` is "test" or "val".
    - `recipe` is "smoke", "fast" or "paper". `options` changes the method's options as `--set`
      does, and `protocol` those of the harness.
    - `backbone` names the network, and `weights` is a checkpoint that freezes it.
    - `seed` seeds the training, but not the test episodes. `label` names the run in tables.
    - `plugins` are Python files with further methods, datasets or backbones.
    """
    request = make_request(**{key: value for key, value in locals().items() if key in _FIELDS})
    store = ResultStore(Path(results))
    store.check_writable()
    return fulfil(RunJob(request, again), store)


_FIELDS = frozenset(Request.model_fields)
