"""Runs on this machine. Locks in the cache see to it that shared work is done once."""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from itertools import chain, zip_longest
from typing import Any

import torch
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from fslbench.process import end_with, tune_allocator
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.runs.running import fulfil
from fslbench.specs.request import Request
from fslbench.support.errors import explained
from fslbench.support.memo import forget, sharing

Finished = Iterator[tuple[int, Record | str]]  # a request's index, and its record or its error


def attempt(request: Request, store: ResultStore, sweep: str) -> Record | str:
    try:
        with sharing(sweep):
            return fulfil(request, store)
    except Exception as error:
        return explained(error)


def one_by_one(requests: Sequence[Request], store: ResultStore) -> Finished:
    sweep = uuid.uuid4().hex
    try:
        yield from enumerate(attempt(request, store, sweep) for request in requests)
    finally:
        forget()


def in_processes(requests: Sequence[Request], store: ResultStore, jobs: int) -> Finished:
    """Each worker is a pool of one, so that a crash takes only its own run with it."""
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cpu_count() // jobs))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    gpus = torch.cuda.device_count() if requests[0].device in ("auto", "cuda") else 0
    waiting, pools, sweep = _spread(requests), {}, uuid.uuid4().hex
    running: dict[Future[Any], tuple[int, int]] = {}

    def start(worker: int) -> None:
        if (index := next(waiting, None)) is None:
            return
        if worker not in pools:
            pools[worker] = ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=[os.getpid()], env=environment
            )
        request = requests[index]
        if gpus:
            request = request.model_copy(update={"device": f"cuda:{worker % gpus}"})
        running[pools[worker].submit(attempt, request, store, sweep)] = worker, index

    try:
        for worker in range(jobs):
            start(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, index = running.pop(future)
                try:
                    result = future.result()
                except BrokenExecutor:
                    result = "Its process died, perhaps for lack of memory."
                    pools.pop(worker).shutdown()
                start(worker)
                yield index, result
    finally:
        for pool in pools.values():
            pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    end_with(parent)
    tune_allocator()


def _spread(requests: Sequence[Request]) -> Iterator[int]:
    """Take turns among datasets and seeds, so that workers seldom wait for one shared stage."""
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        groups[request.dataset, request.split, request.pretraining, request.seed].append(index)
    return (index for index in chain(*zip_longest(*groups.values())) if index is not None)
