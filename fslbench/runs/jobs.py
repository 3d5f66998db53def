"""What a worker is given: a run to store, or a trial of `tune`, which leaves only its score."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fslbench.engine.loop import Pruned
from fslbench.results.record import History, Record
from fslbench.results.store import ResultStore
from fslbench.runs.experiment import Experiment, exclusive
from fslbench.specs.location import Location
from fslbench.specs.request import Request
from fslbench.support.cache import cached_folder, entry_path, is_intact, locked
from fslbench.support.console import say
from fslbench.support.fingerprint import digest

TRIAL = "trial.json"


class Trial(BaseModel):
    options: dict[str, Any]
    accuracy: float | None  # None if it was pruned
    curves: dict[str, list[float]]  # each stage's validations


@dataclass(frozen=True)
class RunJob:
    request: Request
    again: bool = False

    def stored(self, store: ResultStore, planned: Planned) -> Record | None:
        return (
            None if self.again else store.reuse(planned.id, planned.location, planned.display_name)
        )

    def do(self, experiment: Experiment) -> Record:
        return experiment.execute()

    def save(self, store: ResultStore, planned: Planned, result: Any) -> None:
        store.save(result)


@dataclass(frozen=True)
class TrialJob:
    request: Request
    bars: dict[str, list[float]]  # for each stage, the accuracy to reach at each validation

    def stored(self, store: ResultStore, planned: Planned) -> Trial | None:
        folder = entry_path("trials", self._key(planned.id))
        return (
            Trial.model_validate_json((folder / TRIAL).read_bytes()) if is_intact(folder) else None
        )

    def do(self, experiment: Experiment) -> Trial:
        curves: dict[str, list[float]] = {}

        def watch(history: History) -> None:
            curve = curves[history.name] = [point.accuracy or 0 for point in history.points]
            bar = self.bars.get(history.name, [])
            if any(score < least for score, least in zip(curve, bar, strict=False)):
                raise Pruned

        accuracy = experiment.try_out(self._key(experiment.planned_id), watch)
        return Trial(options=experiment.plan.spec.options, accuracy=accuracy, curves=curves)

    def save(self, store: ResultStore, planned: Planned, result: Any) -> None:
        def write(folder: Path) -> None:
            (folder / TRIAL).write_text(result.model_dump_json(), encoding="utf-8")

        cached_folder("trials", self._key(planned.id), write)

    def _key(self, planned_id: str) -> str:
        return digest(planned_id, self.bars)


@dataclass(frozen=True)
class CheckJob(RunJob):
    """A run that is only planned, so that what would refuse it shows before its tuning."""

    def stored(self, store: ResultStore, planned: Planned) -> Any:
        return True


Job = RunJob | TrialJob


@dataclass(frozen=True)
class Planned:
    """What is known of a job before its long work."""

    id: str
    location: Location | None
    display_name: str | None
    trainings: list[str]  # those that it may share with other jobs

    @classmethod
    def of(cls, job: Job, experiment: Experiment) -> Planned:
        spec, fitter = experiment.plan.spec, experiment.fitter
        sharer = fitter if isinstance(job, RunJob) else fitter.pretrainer
        trainings = sharer.trainings if sharer else []
        return cls(experiment.planned_id, spec.location, spec.display_name, trainings)


def fulfil(job: Job, store: ResultStore) -> Any:
    """The job's result: a stored one, or else a new one, which is then stored."""
    with exclusive:
        experiment = Experiment(job.request)
        planned = Planned.of(job, experiment)
        with locked("runs", planned.id):
            if result := job.stored(store, planned):
                if isinstance(result, Record):
                    say("This run is already in the store.")
                return result
            result = job.do(experiment)
            job.save(store, planned, result)
    return result
