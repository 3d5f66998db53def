"""`fslbench.check`: does a method keep the contract? It runs in seconds, on `glyphs`."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fslbench.engine.embedding import Embedder
from fslbench.engine.evaluation import evaluate, shaped_logits
from fslbench.engine.fitting import Fitter
from fslbench.engine.probes import (
    differ,
    probe_embedding,
    probe_episodes,
    probe_queries,
    probed,
    probing_memory,
)
from fslbench.methods.method import Method
from fslbench.runs.plan import Plan
from fslbench.runs.rehearsal import check_backbones
from fslbench.specs.request import make_request
from fslbench.support.cache import scratch_cache
from fslbench.support.errors import UserError, blaming
from fslbench.tensors.inputs import make_task
from fslbench.tensors.task import Task
from fslbench.tensors.weights import load_weights, save_weights

EPISODES, PROBED = 100, 3  # Most checks need only a few.


@dataclass(frozen=True)
class Verdicts:
    """The outcome of `check`. It is true if all checks passed, so a test can `assert` it."""

    method: str
    failures: dict[str, str | None]  # for each check, what went wrong, or None

    def __bool__(self) -> bool:
        return not any(self.failures.values())

    def __repr__(self) -> str:
        lines = [
            f"FAILED  {name}: {failure}" if failure else f"passed  {name}"
            for name, failure in self.failures.items()
        ]
        return "\n".join([*lines, f"{self.method} {'conforms' if self else 'does not conform'}."])


def check(
    method: Any,
    *,
    backbone: str | None = None,
    pretraining: Any = None,
    options: Mapping[str, Any] | None = None,
    device: str = "auto",
    plugins: Iterable[Path | str] = (),
) -> Verdicts:
    """Train a method with its `smoke` recipe and test it. `method` is a name or a class."""
    settings = {"backbone": backbone, "options": options, "device": device, "plugins": plugins}
    request = make_request(
        method=method,
        pretraining=pretraining,
        recipe="smoke",
        shots=2,
        queries=3,
        episodes=EPISODES,
        **settings,
    )
    subject = _Subject(Plan(request))
    with scratch_cache():
        return Verdicts(subject.plan.method.name, _failures(subject))


def _failures(subject: _Subject) -> dict[str, str | None]:
    failures: dict[str, str | None] = {}
    for name, test in CHECKS.items():
        try:
            with blaming("The method"):
                test(subject)
            failures[name] = None
        except UserError as error:
            failures[name] = str(error)
            if name in ("training", "shapes", "finite logits"):
                break  # The other checks need usable logits.
    return failures


class _Subject:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.benchmark = plan, plan.benchmark

    def train(self) -> Method:
        """A new instance, with weights from the cache if it has them."""
        plan = self.plan
        fitter = Fitter(plan.blueprint, self.benchmark, plan.device, plan.pretraining_blueprint)
        check_backbones(fitter)
        fitter.fit()
        return fitter.method

    @cached_property
    def method(self) -> Method:
        return self.train()

    @cached_property
    def task(self) -> Task:
        return self.task_for(self.method)

    def embedder(self, method: Method) -> Embedder:
        return Embedder(method, self.benchmark.preprocessing, self.plan.device)

    def task_for(self, method: Method) -> Task:
        episodes = self.benchmark.episodes.first[:PROBED]
        return make_task(self.embedder(method).fresh(self.benchmark.scored, episodes), episodes)

    def answers_differ(self, other: Method) -> bool:
        return differ(probed(self.method, self.task), probed(other, self.task_for(other)))


def _determinism(subject: _Subject) -> None:
    first, second = (shaped_logits(subject.method, subject.task.map(torch.clone)) for _ in range(2))
    if differ(first, second):
        raise UserError("one task gave two answers. Draw noise with task.randn, and keep no state.")
    # GPU kernels add in a varying order, so training repeats exactly only on a CPU.
    if subject.plan.device.type != "cpu":
        return
    with scratch_cache():
        again = subject.train()
    if subject.answers_differ(again):
        raise UserError("two trainings with one seed differ. Use torch's global random generator.")


def _reloading(subject: _Subject) -> None:
    fresh = subject.plan.blueprint.new_method()
    with tempfile.TemporaryDirectory() as folder:
        save_weights(subject.method, Path(folder))
        load_weights(fresh, Path(folder))
    if subject.answers_differ(fresh.to(subject.plan.device)):
        raise UserError("a reloaded copy answers otherwise. Keep state in modules or in tensors.")


def _query_order(subject: _Subject) -> None:
    method, task = subject.method, subject.task
    rolled = replace(task, query=task.query.roll(1, dims=1))
    if differ(probed(method, task).roll(1, dims=1), probed(method, rolled)):
        raise UserError("a query's logits change with its position among the queries.")


def _other_episodes(subject: _Subject) -> None:
    method, task = subject.method, subject.task
    probe_episodes(method, task)
    if differ(probed(method, task)[-1:], probed(method, task.episodes()[-1])):
        raise UserError("an episode gets other logits alone than in a batch.")


def _transduction(subject: _Subject) -> None:
    method, scored = subject.method, subject.benchmark.scored
    probe_embedding(method, subject.embedder(method).images(scored), len(scored))
    probe_queries(method, subject.task)


def _earlier_episodes(subject: _Subject) -> None:
    method, episodes = subject.train(), subject.benchmark.episodes.first
    inputs = subject.embedder(method).fresh(subject.benchmark.scored, episodes)
    first, last = (make_task(inputs, chosen) for chosen in (episodes[:1], episodes[-1:]))
    with probing_memory(method, first, last):
        evaluate(method, inputs, episodes)


CHECKS: dict[str, Callable[[_Subject], object]] = {
    "training": lambda subject: subject.method,
    "shapes": lambda subject: shaped_logits(subject.method, subject.task.map(torch.clone)),
    "finite logits": lambda subject: probed(subject.method, subject.task),
    "determinism": _determinism,
    "save and reload": _reloading,
    "query order": _query_order,
    "other episodes": _other_episodes,
    "no undeclared transduction": _transduction,
    "no memory of earlier episodes": _earlier_episodes,
}
