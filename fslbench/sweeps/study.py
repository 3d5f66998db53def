"""One method's search on validation classes. It only proposes trials, and learns from their ends.

Trials go in rounds of a fixed size, so their number of workers changes nothing. A search that was
interrupted is made again from the start: its finished trials come from the cache.
"""

import warnings
from statistics import median
from typing import Any

from fslbench.methods.method import Method
from fslbench.methods.search import space_of, takes_whole_numbers
from fslbench.runs.jobs import Trial, TrialJob
from fslbench.specs.request import Request
from fslbench.specs.tuning import Between, Tuning
from fslbench.support.console import warn
from fslbench.support.errors import UserError, counted

TRIALS_IN_A_ROUND = 5
# A training ends early where it is this far below the median of earlier ones, in points. A
# smaller margin would end high learning rates, which catch up only as they fall.
PRUNING_MARGIN, FEWEST_CURVES = 3.0, 3


class Study:
    def __init__(self, request: Request, method: type[Method]) -> None:
        assert request.tuning is not None
        self._request, self._asked_for = request, request.tuning
        self._space = space_of(method, request.tuning.narrowed, request.options)
        self._distributions = {key: _distribution(method, key, self._space) for key in self._space}
        self._fixed = sorted(space_of(method, {}).keys() & request.options.keys())
        self._name = method.name
        self._search = _new_search(request.seed)
        self._open: list[tuple[Any, dict[str, Any]]] = []
        self._ended: list[tuple[dict[str, Any], Trial | str]] = []
        if not self._space:
            warn(f"{method.name} has no search_space left, so all its trials are its defaults.")

    @property
    def error(self) -> str | None:
        """Why the defaults failed, which ends the search."""
        return next((result for _, result in self._ended[:1] if isinstance(result, str)), None)

    def refuse(self, reason: str) -> None:
        self._ended = [({}, reason)]

    def ask(self) -> list[TrialJob]:
        """The next round, or nothing at the end. The very first trial is the method's defaults."""
        left = 0 if self.error else self._asked_for.trials - len(self._ended)
        self._open = [] if self._ended else [(None, {})]
        while len(self._open) < min(left, TRIALS_IN_A_ROUND):
            trial = self._search.ask(self._distributions)
            self._open.append((trial, {k: self._value(k, v) for k, v in trial.params.items()}))
        changes, bars = {"on": "val", "tuning": None, "label": None}, self._bars()
        options = (self._request.options | values for _, values in self._open)
        return [
            TrialJob(self._request.model_copy(update=changes | {"options": each}), bars)
            for each in options
        ]

    def tell(self, results: list[Trial | str]) -> None:
        for (trial, values), result in zip(self._open, results, strict=True):
            self._ended.append((values, result))
            if trial is not None:
                self._search.tell(trial, _score(result))
            elif isinstance(result, Trial):
                self._add_defaults(result)

    @property
    def outcome(self) -> Tuning:
        results = [result for _, result in self._ended]
        best = max(results, key=_score)  # The defaults win a tie.
        assert isinstance(best, Trial)
        if failures := [result for result in results if isinstance(result, str)]:
            name = self._name
            warn(f"{counted(len(failures), 'trial')} of {name} failed. The first: {failures[0]}")
        found = {
            "space": self._space,
            "fixed": self._fixed,
            "seed": self._request.seed,
            "best": {key: best.options[key] for key in self._space},
            "val_accuracy": best.accuracy,
            "default_val_accuracy": _score(results[0]),
            "pruned": sum(isinstance(each, Trial) and each.accuracy is None for each in results),
            "failed": len(failures),
        }
        return self._asked_for.model_copy(update=found)

    def _value(self, key: str, drawn: Any) -> Any:
        """Three digits, which a paper can state in full."""
        values = self._space[key]
        if not isinstance(values, Between):
            return values[drawn]
        if isinstance(drawn, int):
            return drawn
        return min(max(float(f"{drawn:.3g}"), values.low), values.high)

    def _add_defaults(self, result: Trial) -> None:
        """The search learns from the defaults too, if they lie in its space."""
        from optuna.trial import create_trial

        try:
            params = {
                key: result.options[key]
                if isinstance(values, Between)
                else values.index(result.options[key])
                for key, values in self._space.items()
            }
            trial = create_trial(
                params=params, distributions=self._distributions, value=result.accuracy
            )
        except ValueError:
            return
        self._search.add_trial(trial)

    def _bars(self) -> dict[str, list[float]]:
        whole = [r.curves for _, r in self._ended if isinstance(r, Trial) and r.accuracy]
        bars = {}
        for stage in whole[0] if len(whole) >= FEWEST_CURVES else ():
            points = zip(*(curves[stage] for curves in whole if stage in curves), strict=False)
            # The first validation comes too early to judge by, and the last too late to save time.
            bars[stage] = [0.0, *(median(each) - PRUNING_MARGIN for each in list(points)[1:-1])]
        return bars


def _score(result: Trial | str) -> float:
    return (result.accuracy or 0) if isinstance(result, Trial) else 0


def _new_search(seed: int) -> Any:
    optuna = _optuna()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # The "liar" keeps the trials of one round apart.
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _distribution(method: type[Method], key: str, space: Any) -> Any:
    kinds, values = _optuna().distributions, space[key]
    if not isinstance(values, Between):
        return kinds.CategoricalDistribution(range(len(values)))
    if takes_whole_numbers(method, key):
        return kinds.IntDistribution(int(values.low), int(values.high), values.log)
    return kinds.FloatDistribution(values.low, values.high, values.log)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise UserError("Tuning needs Optuna: pip install optuna") from None
    return optuna
