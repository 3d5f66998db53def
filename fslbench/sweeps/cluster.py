"""Runs on a Dask cluster. Plugin files, trained stages and records all travel through Dask."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fslbench.plugin.registry import Registry, plugin_files
from fslbench.process import tune_allocator
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.runs.experiment import Experiment, exclusive
from fslbench.specs.location import Location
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
    """A request with the user's small files, which a worker may not have."""

    request: Request
    plugins: list[Files]  # each plugin's own file first, then the neighbours that it needs
    split: SplitFiles | None
    test_split: SplitFiles | None
    sweep: str

    @classmethod
    def pack(cls, request: Request, plugins: list[Files], sweep: str) -> "Parcel":
        splits = _packed(request.split), _packed(request.protocol.test_split)
        return cls(request, plugins, *splits, sweep)

    def unpack(self) -> Request:
        plugins = (_delivered(files) / next(iter(files)) for files in self.plugins)
        changes: dict[str, Any] = {"plugins": tuple(plugins)}
        if self.split:
            changes["split"] = _delivered(self.split.files) / self.split.name
        if self.test_split:
            path = _delivered(self.test_split.files) / self.test_split.name
            changes["protocol"] = self.request.protocol.model_copy(update={"test_split": str(path)})
        return self.request.model_copy(update=changes)


class Planned(NamedTuple):
    id: str
    location: Location | None
    trainings: list[str]


@dataclass(frozen=True)
class Answer:
    result: Record | str
    stages: dict[str, Files]  # the trained stages that other runs wait for


def on_cluster(
    requests: Sequence[Request], registry: Registry, store: ResultStore, scheduler: str
) -> Finished:
    try:
        import distributed
    except ImportError:
        raise UserError("--scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Can't reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        submit = partial(client.submit, pure=False, retries=RETRIES)
        plugins = [files for file in requests[0].plugins if (files := plugin_files(file, registry))]
        sweep = uuid.uuid4().hex
        parcels = [Parcel.pack(request, plugins, sweep) for request in requests]
        # Only a worker, which has the data, can name a run and its trainings.
        missing: dict[int, list[str]] = {}
        for index, future in enumerate([submit(_plan, parcel) for parcel in parcels]):
            if isinstance(plan := _result(future), str):
                yield index, plan
            elif record := store.reuse(plan.id, plan.location):
                yield index, record
            else:
                missing[index] = plan.trainings
        indices = _submit_runs(submit, parcels, missing)
        for future in distributed.as_completed(indices, loop=client.loop):
            answer = _result(future)
            result = answer.result if isinstance(answer, Answer) else answer
            if isinstance(result, Record):
                store.save(result)
            yield indices.pop(future), result


def _submit_runs(
    submit: Any, parcels: list[Parcel], missing: dict[int, list[str]]
) -> dict[Any, int]:
    """The first run that needs a training does it, and the others depend on that run."""
    users: dict[str, list[int]] = {}
    for index, trainings in missing.items():
        for training in trainings:
            users.setdefault(training, []).append(index)
    awaited = {indices[0] for indices in users.values() if len(indices) > 1}
    futures: dict[int, Any] = {}
    for index, trainings in missing.items():
        trainers = sorted({users[training][0] for training in trainings} - {index})
        earlier = (futures[trainer] for trainer in trainers)
        futures[index] = submit(_work, parcels[index], index in awaited, *earlier)
    return {future: index for index, future in futures.items()}


def _result(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        return explained(error)


def _plan(parcel: Parcel) -> Planned | str:
    try:
        with exclusive, sharing(parcel.sweep):
            experiment = Experiment(parcel.unpack())
            location = experiment.plan.spec.location
            return Planned(experiment.planned_id, location, experiment.fitter.trainings)
    except UserError as error:
        return str(error)


def _work(parcel: Parcel, awaited: bool, *earlier: Answer) -> Answer:
    """A user's error is an answer, as a retry would not cure it and dependent runs must go on."""
    tune_allocator()
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        torch.set_num_threads(int(threads))  # Dask's nanny sets MKL_NUM_THREADS=1, which would win.
    for answer in earlier:
        for key, files in answer.stages.items():
            cached_folder("stages", key, partial(_write, files))
    result: Record | str
    folders: list[Path] = []
    try:
        with exclusive, sharing(parcel.sweep):
            experiment = Experiment(parcel.unpack())
            folders = experiment.fitter.entries  # It grows as the stages finish.
            result = experiment.execute()
    except UserError as error:
        result = str(error)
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
