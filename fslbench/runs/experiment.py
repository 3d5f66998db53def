"""One run, from a request to a record."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from importlib.metadata import version

from fslbench.data.episodes import influence_of
from fslbench.engine.evaluation import Answers, answer, batch_size, shaped_logits
from fslbench.engine.fitting import Fitter
from fslbench.engine.loop import Pruned
from fslbench.engine.probes import (
    probe_embedding,
    probe_episodes,
    probe_queries,
    probe_sample,
    probing_memory,
)
from fslbench.results.record import History, Record, planned_id
from fslbench.results.statistics import estimate, with_images
from fslbench.runs.diagnosis import diagnose
from fslbench.runs.limits import check_memory
from fslbench.runs.models import save_model
from fslbench.runs.plan import Plan
from fslbench.runs.rehearsal import check_backbones, rehearse
from fslbench.specs.request import Request
from fslbench.support.console import warn
from fslbench.support.errors import blaming
from fslbench.support.fingerprint import digest
from fslbench.tensors.devices import describe_hardware, seeded, true_float32
from fslbench.tensors.inputs import make_task
from fslbench.tensors.meter import Meter

# Runs seed the global random generators, so one process must not hold two runs at a time.
exclusive = threading.RLock()


class Experiment:
    """Building one checks the request and names the result. `execute` does the long work."""

    def __init__(self, request: Request) -> None:
        self.plan = plan = Plan(request)
        self.fitter = Fitter(
            plan.blueprint, plan.benchmark, plan.device, plan.pretraining_blueprint
        )
        if self.fitter.trains_a_checkpoint:
            plan.spec = plan.spec.model_copy(update={"outside_data": True})
        pretraining = plan.pretraining_blueprint
        self._source_id = digest(plan.blueprint.source_id, pretraining and pretraining.source_id)
        self.planned_id = planned_id(plan.spec, self._source_id, self.fitter.loaded_id)

    def try_out(self, name: str, watch: Callable[[History], None]) -> float | None:
        """The accuracy, or None if `watch` pruned the training. No model is kept."""
        with suppress(Pruned), self._working(), self.fitter.on_trial(name, watch):
            self._fit()
            return float(self._score()[0].accuracies.mean())
        return None

    def execute(self) -> Record:
        plan, fitter = self.plan, self.fitter
        with self._working():
            stages = self._fit()
            model_id = save_model(fitter, plan.benchmark, plan.request.weights)
            answers, memory, seconds = self._score(metered=True)
        benchmark, spec = plan.benchmark, plan.spec
        accuracies, scored = answers.accuracies, benchmark.scored
        influence = influence_of(
            benchmark.episodes, scored, answers.right, benchmark.sampler.inflation
        )
        score = estimate(accuracies[None])
        ci95_data = with_images(score, influence.array(), influence.images).ci95
        chance = benchmark.episodes.chance
        if score.mean - ((ci95_data if spec.counts_images else score.ci95) or 0) <= chance:
            warn(f"{score.mean:.1f}% is not clearly above chance ({chance:.1f}%).")
        origins = {each.loaded: each.origin for each in plan.registry.offers("method", spec.method)}
        record = Record(
            **dict(plan.spec),
            source_id=self._source_id,
            method_source_id=plan.blueprint.source_id,
            loaded_id=fitter.loaded_id,
            backbone_id=fitter.backbone_id,
            weights_id=fitter.weights_id,
            model_id=model_id,
            images_id=scored.store.folder.name,
            **diagnose(answers, scored),
            parameters=sum(each.numel() for each in fitter.method.parameters()),
            peak_memory=max([memory, *(stage.peak_memory or 0 for stage in stages)]),
            episode_memory=memory,
            uses_validation=fitter.method.uses_validation
            and benchmark.episodes.first.validation is not None,
            transductive=bool(fitter.method.transductive),
            accuracy=score.mean,
            ci95=score.ci95,
            ci95_data=ci95_data,
            influence=influence,
            episode_accuracies=accuracies.tolist(),
            stages=stages,
            seconds={"training": sum(stage.seconds for stage in stages), **seconds},
            created=datetime.now(UTC),
            hardware=describe_hardware(plan.device) | fitter.precisions,
            versions={
                "fslbench": version("fslbench"),
                "plugin": origins.get(plan.method, "not installed"),
                "torch": version("torch"),
            },
        )
        record.id = record.true_id
        return record

    @contextmanager
    def _working(self) -> Iterator[None]:
        name, seed = self.plan.method.name, self.plan.request.seed
        with blaming(f"The method {name}"), seeded("run", seed), true_float32():
            yield

    def _fit(self) -> list[History]:
        fitter = self.fitter
        check_memory(fitter)
        check_backbones(fitter)
        if fitter.trains_a_checkpoint and fitter.trainings:
            warn(
                "The weights that `build` loads are trained further, and count as outside data. "
                "To score them as they are, give their file to --weights."
            )
        if fitter.stages or (fitter.pretrainer and fitter.pretrainer.histories is None):
            rehearse(fitter)
        return fitter.fit()

    def _score(self, metered: bool = False) -> tuple[Answers, float, dict[str, float]]:
        """The answers, if the method passes the probes, an episode's memory, and the times."""
        method, embedder = self.fitter.method, self.fitter.embedder
        scored, episodes = self.plan.benchmark.scored, self.plan.benchmark.episodes
        started, features = time.perf_counter(), self.fitter.shared
        inputs = embedder.for_episodes(scored, episodes)
        seconds = {"embedding": time.perf_counter() - started}
        if not (embedder.was_served and features.probed):
            probe_embedding(method, embedder.images(scored), len(scored))
            features.probed |= embedder.was_served
        sample = probe_sample(method, episodes.first)
        last = probe_sample(method, episodes.alike[-1][1][-1:])
        first = make_task(inputs, sample[: batch_size(method, inputs, sample)])
        # A large episode is metered as it is scored. Metering would slow small ones down.
        meter, large = Meter(), sample.query.shape[1] < episodes.first.query.shape[1]
        with probing_memory(method, first, make_task(inputs, last)):
            probe_queries(method, first)
            probe_episodes(method, first)
            started = time.perf_counter()
            with seeded("evaluation", self.plan.request.seed), meter if large else nullcontext():
                answers = answer(method, inputs, episodes)
            seconds["episodes"] = time.perf_counter() - started
        if metered and not large:
            with seeded("probe"), meter:
                shaped_logits(method, make_task(inputs, sample[:1]))
        return answers, meter.megabytes_with(method), seconds
