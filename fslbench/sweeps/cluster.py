"""Runs on a Dask cluster. Plugin files, trained stages and records all travel through Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fslbench.cache import MANIFEST, cached_folder, entry_path, is_intact
from fslbench.errors import UserError, explained
from fslbench.experiment import Experiment, exclusive
from fslbench.fingerprint import digest
from fslbench.process import tune_allocator
from fslbench.registry import plugin_sources
from fslbench.request import Request
from fslbench.results.record import Record
from fslbench.results.store import ResultStore
from fslbench.sweeps.local import Finished

RETRIES = 2
CONNECT_SECONDS = 15
Files = dict[str, bytes]


@dataclass(frozen=True)
class Parcel:
    """A request with the user's small files, which a worker may not have."""

    request: Request
    plugins: list[Files]  # each plugin's own file first, then the neighbours that it imports
    split: Files

    @classmethod
    def pack(cls, request: Request) -> "Parcel":
        split = Path(request.split or "")
        files = {split.name: split.read_bytes()} if split.is_file() else {}
        return cls(request, [plugin_sources(file) for file in request.plugins], files)

    def unpack(self) -> Request:
        changes: dict[str, Any] = {"plugins": tuple(map(_delivered, self.plugins))}
        if self.split:
            changes["split"] = _delivered(self.split)
        return self.request.model_copy(update=changes)


@dataclass(frozen=True)
class Answer:
    result: Record | str
    stages: dict[str, Files]  # the trained stages that other runs wait for


def on_cluster(requests: Sequence[Request], store: ResultStore, scheduler: str) -> Finished:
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
        parcels = [Parcel.pack(request) for request in requests]
        # Only a worker, which has the data, can name a run and its stages.
        missing: dict[int, list[str]] = {}
        for index, future in enumerate([submit(_plan, parcel) for parcel in parcels]):
            if isinstance(plan := _result(future), str):
                yield index, plan
            elif record := store.reuse(plan[0]):
                yield index, record
            else:
                missing[index] = plan[1]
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
    """The first run that needs a stage trains it, and the others depend on that run."""
    users: dict[str, list[int]] = {}
    for index, stages in missing.items():
        for stage in stages:
            users.setdefault(stage, []).append(index)
    futures: dict[int, Any] = {}
    for index, stages in missing.items():
        owed = [stage for stage in stages if users[stage][0] == index and len(users[stage]) > 1]
        trainers = sorted({users[stage][0] for stage in stages} - {index})
        futures[index] = submit(_work, parcels[index], owed, *(futures[run] for run in trainers))
    return {future: index for index, future in futures.items()}


def _result(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        return explained(error)


def _plan(parcel: Parcel) -> tuple[str, list[str]] | str:
    try:
        with exclusive:
            experiment = Experiment(parcel.unpack())
            return experiment.id, experiment.fitter().keys
    except UserError as error:
        return str(error)


def _work(parcel: Parcel, owed: list[str], *earlier: Answer) -> Answer:
    """A user's error is an answer, as a retry would not cure it and dependent runs must go on."""
    tune_allocator()
    for answer in earlier:
        for key, files in answer.stages.items():
            cached_folder("stages", key, partial(_write, files))
    result: Record | str
    try:
        with exclusive:
            result = Experiment(parcel.unpack()).execute()
    except UserError as error:
        result = str(error)
    folders = [folder for key in owed if is_intact(folder := entry_path("stages", key))]
    return Answer(result, {folder.name: _read(folder) for folder in folders})


def _delivered(files: Files) -> Path:
    """Put files into this machine's cache. Returns the path of the first."""
    key = digest(list(files), *files.values())
    return cached_folder("plugins", key, partial(_write, files)) / next(iter(files))


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _read(folder: Path) -> Files:
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != MANIFEST}
