"""Jobs on this machine. Locks in the cache see to it that shared work is done once."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import torch
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from fslbench.process import end_with, tune_allocator
from fslbench.results.store import ResultStore
from fslbench.runs.jobs import Job, fulfil
from fslbench.support.errors import explained
from fslbench.support.memo import forget, sharing

Finished = Iterator[tuple[int, Any]]  # a job's index, and its result or the text of its error


def attempt(job: Job, store: ResultStore, sweep: str) -> Any:
    try:
        with sharing(sweep):
            return fulfil(job, store)
    except Exception as error:
        return explained(error)


@dataclass(frozen=True)
class Here:
    """One job after another, in this process."""

    store: ResultStore
    sweep: str

    def run(self, jobs: Sequence[Job]) -> Finished:
        return enumerate(attempt(job, self.store, self.sweep) for job in jobs)

    def close(self) -> None:
        forget()


class Processes:
    """Each worker is a pool of one, so that a crash takes only its own job with it."""

    def __init__(self, count: int, store: ResultStore, sweep: str) -> None:
        self._count, self._store, self._sweep = count, store, sweep
        self._pools: dict[int, Any] = {}
        self._running: dict[Future[Any], tuple[int, int]] = {}  # with the worker and the job

    def run(self, jobs: Sequence[Job]) -> Finished:
        waiting, running = _spread(jobs), self._running

        def start(worker: int) -> None:
            if (index := next(waiting, None)) is not None:
                running[self._submit(worker, jobs[index])] = worker, index

        for worker in range(self._count):
            start(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, index = running.pop(future)
                try:
                    result = future.result()
                except BrokenExecutor:
                    result = "Its process died, perhaps for lack of memory."
                    self._pools.pop(worker).shutdown()
                start(worker)
                yield index, result

    def close(self) -> None:
        # An idle worker ends by itself, so that it frees the processes that decoded its images.
        busy = {worker for worker, _ in self._running.values()}

        def end(worker: int) -> None:
            self._pools[worker].shutdown(kill_workers=worker in busy)

        with ThreadPoolExecutor(self._count) as threads:  # Each takes a while to unload torch.
            list(threads.map(end, self._pools))

    def _submit(self, worker: int, job: Job) -> Future[Any]:
        if worker not in self._pools:
            threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cpu_count() // self._count))
            environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
            self._pools[worker] = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=[os.getpid()], env=environment
            )
        if job.request.device in ("auto", "cuda") and (gpus := torch.cuda.device_count()):
            device = {"device": f"cuda:{worker % gpus}"}
            job = replace(job, request=job.request.model_copy(update=device))
        return self._pools[worker].submit(attempt, job, self._store, self._sweep)


def _start_worker(parent: int) -> None:
    end_with(parent)
    tune_allocator()


def _spread(jobs: Sequence[Job]) -> Iterator[int]:
    """Take turns among datasets and seeds, so that workers seldom wait for one shared stage."""
    groups = defaultdict(list)
    for index, request in enumerate(job.request for job in jobs):
        groups[request.dataset, request.split, request.pretraining, request.seed].append(index)
    return (index for index in chain(*zip_longest(*groups.values())) if index is not None)
