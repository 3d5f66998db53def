"""One run, from a request to a record."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version

from fslbench.engine.evaluation import Answers, answer, batch_size, shaped_logits
from fslbench.engine.fitting import Fitter
from fslbench.engine.loop import Pruned
from fslbench.engine.probes import (
    PROBED_EPISODES,
    probe_embedding,
    probe_episodes,
    probe_queries,
    probing_memory,
)
from fslbench.results.influence import Influence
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
from fslbench.tensors.inputs import Inputs, make_task
from fslbench.tensors.memory import Meter

# Runs seed the global random generators, so one process must not hold two runs at a time.
exclusive = threading.RLock()


class Experiment:
    """Building one checks the request and names the result. `execute` does the long work."""

    def __init__(self, request: Request) -> None:
        self.plan = plan = Plan(request)
        self.fitter = Fitter(
            plan.blueprint, plan.benchmark, plan.device, plan.pretraining_blueprint
        )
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
            model_id = save_model(fitter.method, plan.blueprint, plan.benchmark)
            answers, inputs, seconds = self._score()
            with Meter() as meter, seeded("probe"):
                shaped_logits(fitter.method, make_task(inputs, plan.benchmark.episodes[:1]))
        accuracies, scored = answers.accuracies, plan.benchmark.scored
        right, memory = (
            answers.right.reshape(len(accuracies), -1),
            meter.megabytes_with(fitter.method),
        )
        influence = Influence.of(right, *plan.benchmark.episodes.roles(scored), scored.counts)
        score = estimate(accuracies[None])
        ci95_data = with_images(score, influence.array(), influence.images).ci95
        chance = 100 / plan.spec.ways
        if score.mean - ((ci95_data if plan.spec.own_data else score.ci95) or 0) <= chance:
            warn(f"{score.mean:.1f}% is not clearly above chance ({chance:.1f}%).")
        origins = plan.registry.offers("method", plan.method.name)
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
        if fitter.stages or (fitter.pretrainer and fitter.pretrainer.histories is None):
            rehearse(fitter)
        return fitter.fit()

    def _score(self) -> tuple[Answers, Inputs, dict[str, float]]:
        """The answers, if the method passes the probes, with its inputs and the times."""
        method, embedder = self.fitter.method, self.fitter.embedder
        scored, episodes = self.plan.benchmark.scored, self.plan.benchmark.episodes
        started, features = time.perf_counter(), self.fitter.shared
        inputs = embedder.for_episodes(scored, episodes)
        seconds = {"embedding": time.perf_counter() - started}
        if not (embedder.was_served and features.probed):
            probe_embedding(method, embedder.images(scored), len(scored))
            features.probed |= embedder.was_served
        first = make_task(
            inputs, episodes[:PROBED_EPISODES][: batch_size(method, inputs, episodes)]
        )
        with probing_memory(method, first, make_task(inputs, episodes[-1:])):
            probe_queries(method, first)
            probe_episodes(method, first)
            started = time.perf_counter()
            with seeded("evaluation", self.plan.request.seed):
                answers = answer(method, inputs, episodes)
            seconds["episodes"] = time.perf_counter() - started
        return answers, inputs, seconds
