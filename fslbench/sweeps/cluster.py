"""Runs on a Dask cluster. Plugin files, trained stages and records all travel through Dask."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fslbench.plugin.registry import Registry, plugin_files
from fslbench.process import tune_allocator
from fslbench.results.store import ResultStore
from fslbench.runs.experiment import Experiment, exclusive
from fslbench.runs.jobs import Job, Planned, TrialJob
from fslbench.specs.request import Request
from fslbench.support.cache import MANIFEST, cached_folder
from fslbench.support.errors import UserError, explained
from fslbench.support.fingerprint import digest, files_below
from fslbench.support.memo import sharing
from fslbench.sweeps.local import Finished

RETRIES = 2
CONNECT_SECONDS = 15
Files = dict[str, bytes]


class SplitFiles(NamedTuple):
    name: str  # of the file, or of the folder of lists
    files: Files


@dataclass(frozen=True)
class Parcel:
    """A job with the user's small files, which a worker may not have."""

    job: Job
    plugins: list[Files]  # each plugin's own file first, then the neighbours that it needs
    split: SplitFiles | None
    test_split: SplitFiles | None
    sweep: str

    @classmethod
    def pack(cls, job: Job, plugins: list[Files], sweep: str) -> Parcel:
        splits = _packed(job.request.split), _packed(job.request.protocol.test_split)
        return cls(job, plugins, *splits, sweep)

    def unpack(self) -> Request:
        request = self.job.request
        plugins = (_delivered(files) / next(iter(files)) for files in self.plugins)
        changes: dict[str, Any] = {"plugins": tuple(plugins)}
        if self.split:
            changes["split"] = _delivered(self.split.files) / self.split.name
        if self.test_split:
            path = _delivered(self.test_split.files) / self.test_split.name
            changes["protocol"] = request.protocol.model_copy(update={"test_split": str(path)})
        return request.model_copy(update=changes)


@dataclass(frozen=True)
class Answer:
    result: Any
    stages: dict[str, Files]  # the trained stages that other jobs wait for


class Cluster:
    def __init__(self, scheduler: str, registry: Registry, store: ResultStore, sweep: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UserError("--scheduler needs Dask: pip install distributed") from None
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Can't reach a Dask scheduler at {scheduler}: {error}") from None
        self._client, self._registry, self._store, self._sweep = client, registry, store, sweep
        self._submit = partial(client.submit, pure=False, retries=RETRIES)
        self._trainers: dict[str, Any] = {}  # for each shared training, the job that does it

    def run(self, jobs: Sequence[Job]) -> Finished:
        from distributed import as_completed

        named = jobs[0].request.plugins if jobs else ()
        plugins = [files for file in named if (files := plugin_files(file, self._registry))]
        parcels = [Parcel.pack(job, plugins, self._sweep) for job in jobs]
        # Only a worker, which has the data, can name a run and its trainings.
        missing: dict[int, Planned] = {}
        for index, future in enumerate([self._submit(_plan, parcel) for parcel in parcels]):
            if isinstance(planned := _result(future), str):
                yield index, planned
            elif stored := jobs[index].stored(self._store, planned):
                yield index, stored
            else:
                missing[index] = planned
        users = Counter(training for each in missing.values() for training in each.trainings)
        indices = {self._start(parcels[at], each, users): at for at, each in missing.items()}
        for future in as_completed(indices, loop=self._client.loop):
            index, answer = indices.pop(future), _result(future)
            result = answer.result if isinstance(answer, Answer) else answer
            if not isinstance(result, str):
                jobs[index].save(self._store, missing[index], result)
            yield index, result

    def close(self) -> None:
        self._client.close()

    def _start(self, parcel: Parcel, planned: Planned, users: Counter[str]) -> Any:
        """The first job that needs a training does it, and the others depend on that job."""
        earlier = {self._trainers[each] for each in planned.trainings if each in self._trainers}
        new = [each for each in planned.trainings if each not in self._trainers]
        awaited = [each for each in new if users[each] > 1 or isinstance(parcel.job, TrialJob)]
        future = self._submit(_work, parcel, bool(awaited), *earlier)
        self._trainers |= dict.fromkeys(awaited, future)
        return future


def _result(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        return explained(error)


def _plan(parcel: Parcel) -> Planned | str:
    try:
        with exclusive, sharing(parcel.sweep):
            return Planned.of(parcel.job, Experiment(parcel.unpack()))
    except UserError as error:
        return explained(error)


def _work(parcel: Parcel, awaited: bool, *earlier: Answer) -> Answer:
    """A user's error is an answer, as a retry would not cure it and dependent runs must go on."""
    tune_allocator()
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        torch.set_num_threads(int(threads))  # Dask's nanny sets MKL_NUM_THREADS=1, which would win.
    for answer in earlier:
        for key, files in answer.stages.items():
            cached_folder("stages", key, partial(_write, files))
    result: Any
    folders: list[Path] = []
    try:
        with exclusive, sharing(parcel.sweep):
            experiment = Experiment(parcel.unpack())
            folders = experiment.fitter.entries  # It grows as the stages finish.
            result = parcel.job.do(experiment)
    except UserError as error:
        result = explained(error)
    return Answer(result, {folder.name: _read(folder) for folder in folders if awaited})


def _packed(split: Path | str | None) -> SplitFiles | None:
    """None for the name of a split, which the worker knows."""
    path = Path(split or "").expanduser()
    if not split or not path.exists():
        return None
    files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
    named = {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in files}
    return SplitFiles(path.name, named) if named else None


def _delivered(files: Files) -> Path:
    """The folder in this machine's cache that holds these files."""
    return cached_folder("plugins", digest(list(files), *files.values()), partial(_write, files))


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _read(folder: Path) -> Files:
    files = files_below(folder)
    return {name: file.read_bytes() for name, file in files.items() if name != MANIFEST}
