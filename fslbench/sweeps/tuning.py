"""`fslbench.tune`: give some methods equal searches, and score the best setting of each."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fslbench.plugin.registry import Registry
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.runs import choices
from fslbench.specs.request import Request, make_request
from fslbench.specs.tuning import USUAL_TRIALS, Tuning
from fslbench.support.errors import UserError, unknown, validated
from fslbench.sweeps.working import studies_of, work_through, workers_for


def tune(
    methods: Any,
    dataset: Any = "glyphs",
    *,
    trials: int = USUAL_TRIALS,
    jobs: int | None = None,
    scheduler: str | None = None,
    options: Mapping[str, Any] | None = None,
    plugins: Iterable[Path | str] = (),
    results: Path | str = "results",
    again: bool = False,
    **settings: Any,
) -> list[Record]:
    """Tune one method or several on validation classes. Returns each one's test record.

    `settings` are the other arguments of `fslbench.run`. An option in `options` is fixed, for the
    methods that have it.
    """
    named = list(dict.fromkeys(methods)) if isinstance(methods, list | tuple) else [methods]
    if not named or (settings.get("label") and len(named) > 1):
        raise UserError("Name at least one method, and only one if you give a --label.")
    files = tuple(Path(file).expanduser().resolve() for file in plugins)
    registry, tuning = Registry(files), validated(Tuning, {"trials": trials}, "argument")
    start = workers_for(jobs, scheduler, registry, ResultStore(results))
    requests = [
        make_request(method=method, dataset=dataset, plugins=files, tuning=tuning, **settings)
        for method in named
    ]
    requests = _with_options(requests, options or {}, registry)
    studies = studies_of(requests, registry)
    with start() as workers:
        ended = dict(work_through(requests, studies, workers, again))
    names = [getattr(method, "name", method) for method in named]
    if errors := [f"{names[at]}: {each}" for at, each in ended.items() if isinstance(each, str)]:
        raise UserError("\n".join(errors))
    return [each for _, each in sorted(ended.items()) if isinstance(each, Record)]


def _with_options(
    requests: Sequence[Request], options: Mapping[str, Any], registry: Registry
) -> list[Request]:
    known: set[str] = set()
    dealt = []
    for request in requests:
        method = choices.find_method(request, registry)
        pretraining = choices.method_pretraining(method, request, registry)
        choices.check_installed(method, pretraining)
        names = choices.option_names(method, pretraining)
        own = {key: value for key, value in options.items() if key in names}
        choices.split_options(method, pretraining, own)
        dealt.append(request.model_copy(update={"options": own}))
        known |= set(names)
    for key in options.keys() - known:
        raise unknown("option", key, known)
    return dealt
