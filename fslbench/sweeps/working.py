"""Takes requests through any tuning and their runs, on whichever workers there are."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import islice
from typing import Any, Protocol

from fslbench.plugin.registry import Registry
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.runs.choices import find_method
from fslbench.runs.jobs import CheckJob, Job, RunJob
from fslbench.specs.request import Request
from fslbench.support.console import progress
from fslbench.support.errors import UserError
from fslbench.sweeps.local import Finished, Here, Processes
from fslbench.sweeps.study import Study
lazy from fslbench.sweeps.cluster import Cluster


class Workers(Protocol):
    def run(self, jobs: Sequence[Job]) -> Finished: ...

    def close(self) -> None: ...


def workers_for(
    jobs: int | None, scheduler: str | None, registry: Registry, store: ResultStore
) -> Callable[[], AbstractContextManager[Workers]]:
    """Checks the choice now, and starts the workers when they are needed."""
    if jobs is not None and (scheduler or jobs < 1):
        raise UserError("Give either --jobs, of 1 or more, or --scheduler.")

    def start() -> Any:
        store.check_writable()
        sweep = uuid.uuid4().hex
        if scheduler:
            return closing(Cluster(scheduler, registry, store, sweep))
        return closing(Processes(jobs, store, sweep) if jobs else Here(store, sweep))

    return start


def studies_of(requests: Sequence[Request], registry: Registry) -> list[Study | None]:
    """Each request's search. Seeds of one setting share that of the first."""
    studies: dict[str, Study] = {}

    def study(request: Request) -> Study:
        key = repr(request.model_copy(update={"seed": 0}))
        if key not in studies:
            studies[key] = Study(request, find_method(request, registry))
        return studies[key]

    return [study(request) if request.tuning else None for request in requests]


def work_through(
    requests: Sequence[Request],
    studies: Sequence[Study | None],
    workers: Workers,
    again: bool = False,
) -> Iterator[tuple[int, Record | str]]:
    """Each request's index with its record or its error, as they finish."""
    searched = {study: each for study, each in zip(studies, requests, strict=True) if study}
    if searched:
        for index, result in workers.run([CheckJob(each) for each in searched.values()]):
            if isinstance(result, str):
                list(searched)[index].refuse(result)
        trials = sum(each.tuning.trials for each in searched.values() if each.tuning)
        _search(list(searched), trials, workers)
    outcomes = {study: study.outcome for study in searched if not study.error}
    jobs: dict[int, Job] = {}
    for index, (request, study) in enumerate(zip(requests, studies, strict=True)):
        if study and study.error:
            yield index, study.error
            continue
        if study:
            tuned = {"tuning": outcomes[study], "options": request.options | outcomes[study].best}
            request = request.model_copy(update=tuned)
        jobs[index] = RunJob(request, again)
    indices = list(jobs)
    for number, result in workers.run(list(jobs.values())):
        yield indices[number], result


def _search(studies: list[Study], trials: int, workers: Workers) -> None:
    with progress("Tuning on validation classes", trials) as advance:
        while any(rounds := [study.ask() for study in studies]):
            jobs = [job for each in rounds for job in each]
            results = {}
            for index, result in workers.run(jobs):
                results[index] = result
                advance(1)
            in_order = (results[index] for index in range(len(jobs)))
            for study, each in zip(studies, rounds, strict=True):
                study.tell(list(islice(in_order, len(each))))
