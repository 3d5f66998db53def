"""The training loop: steps, validation, checkpoints and progress."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fslbench.engine.checkpoint import read_checkpoint, write_checkpoint
from fslbench.engine.validation import clearly_better
from fslbench.methods.feeds import TrainingData
from fslbench.methods.method import Method
from fslbench.methods.stage import Stage, Update
from fslbench.results.record import History, Point
from fslbench.support.console import progress, say
from fslbench.support.errors import UserError
from fslbench.tensors.devices import seeded
from fslbench.tensors.graphs import Backward, replayed
from fslbench.tensors.meter import Meter
from fslbench.tensors.weights import Tensors, restore, snapshot

# Every block of steps is seeded afresh, so a checkpoint between two needs no random state.
STEPS_PER_BLOCK = 10
MOST_VALIDATIONS = 8
FEWEST_STEPS_BETWEEN_VALIDATIONS = 100
SECONDS_BETWEEN_CHECKPOINTS = 15.0


class Pruned(BaseException):
    """Ends a weak training. It is no error, so nothing that explains errors may catch it."""


@dataclass
class Loop:
    """Trains one stage, and leaves `method` with its last weights, or with clearly better ones."""

    stage: Stage
    method: Method
    data: TrainingData
    validate: Callable[[], np.ndarray] | None  # each validation episode's accuracy
    seed: int
    checkpoint: Path
    watch: Callable[[History], None] = lambda history: None  # called after each validation
    frozen: Tensors = field(default_factory=dict)  # weights that no snapshot need hold

    def run(self) -> History:
        stage, own = self.stage, set(self.method.parameters())
        # Modules that only the stage knows, such as an auxiliary head.
        others = [update.module for update in stage.updates if not own >= set(update.parameters)]
        self._others = nn.ModuleList(others).to(self.data.inputs.device)
        self._optimizers = [update.optimizer(update.parameters) for update in stage.updates]
        self._groups = [
            (index, number, group["lr"])
            for index, optimizer in enumerate(self._optimizers)
            for number, group in enumerate(optimizer.param_groups)
        ]
        self._backwards = list(map(self._backward, stage.updates, self._optimizers, strict=True))
        self._history = History(name=stage.name, steps=0, seconds=0, points=[])
        self._best = snapshot(self.method, self.frozen)
        self._best_scores: list[float] = []
        self._losses: list[float] = []
        if saved := read_checkpoint(self.checkpoint):
            self._restore(saved)
            say(f"Resuming {stage.name} at step {self._history.steps} of {stage.steps}.")
        self._advance_to_end()
        restore(self.method, self._best, self.frozen)
        return self._history

    def _backward(self, update: Update, optimizer: torch.optim.Optimizer) -> Backward:
        parameters, device = update.parameters, self.data.inputs.device

        def backward(draw: Any) -> Tensor:
            loss = update.loss(draw)
            optimizer.zero_grad()
            torch.autograd.backward(loss, inputs=parameters)
            if update.clip:
                nn.utils.clip_grad_norm_(parameters, update.clip)
            return loss.detach()

        backbone = None if self.stage.on_features else getattr(self.method, "backbone", None)
        replayable = self.method.replayable and (backbone is None or backbone.replayable)
        return replayed(backward, parameters, device) if replayable else backward

    def _advance_to_end(self) -> None:
        history, steps = self._history, self.stage.steps
        interval = max(FEWEST_STEPS_BETWEEN_VALIDATIONS, steps / MOST_VALIDATIONS)
        last_saved = time.monotonic()
        with progress(f"Training ({self.stage.name})", steps, history.steps) as advance:
            while history.steps < steps:
                started, first = time.monotonic(), history.steps
                history.steps = min(steps, first + STEPS_PER_BLOCK)
                with seeded("training", self.seed, self.stage.name, first):
                    self._losses.append(self._train(range(first, history.steps)))
                    if history.steps == steps or history.steps // interval > first // interval:
                        self._select()
                history.seconds += time.monotonic() - started
                if time.monotonic() - last_saved >= SECONDS_BETWEEN_CHECKPOINTS:
                    write_checkpoint(self.checkpoint, self._saved())
                    last_saved = time.monotonic()
                advance(history.steps - first, history.points[-1].note if history.points else "")

    def _train(self, steps: range) -> float:
        """Returns the last update's mean loss: the block's only wait for the device."""
        self.method.train()
        self._others.train()
        draws = sum(update.repeats for update in self.stage.updates)
        batches = self.stage.feed.draw(self.data, self.seed, steps[0] * draws, len(steps) * draws)
        updates = list(zip(self.stage.updates, self._backwards, self._optimizers, strict=True))
        losses = []
        for step in steps:
            factor = self.stage.schedule(step)
            for index, number, rate in self._groups:
                self._optimizers[index].param_groups[number]["lr"] = rate * factor
            with self._metered() if step == 0 else nullcontext():
                for update, backward, optimizer in updates:
                    for _ in range(update.repeats):
                        loss = backward(next(batches))
                        optimizer.step()
            losses.append(loss)
        mean = torch.stack(losses).mean().item()
        if not math.isfinite(mean):
            self.checkpoint.unlink(missing_ok=True)
            raise UserError(
                f"The loss of the stage '{self.stage.name}' became NaN or infinite by step "
                f"{steps.stop}. Try a lower learning rate."
            )
        return mean

    @contextmanager
    def _metered(self) -> Iterator[None]:
        with Meter() as meter:
            yield
        self._history.peak_memory = meter.megabytes_with(self.method)

    def _select(self) -> None:
        """Keep the best weights so far. The last ones replace them unless clearly worse."""
        history, scores = self._history, self.validate().tolist() if self.validate else []
        accuracy = fmean(scores) if scores else None
        if history.steps == self.stage.steps:
            keep = not clearly_better(self._best_scores, scores, len(history.points))
        else:
            keep = all((accuracy or 0) >= (point.accuracy or 0) for point in history.points)
        if keep:
            self._best, self._best_scores = snapshot(self.method, self.frozen), scores
            history.chosen_step = history.steps
        loss = sum(self._losses) / len(self._losses)
        history.points.append(Point(step=history.steps, loss=loss, accuracy=accuracy))
        self._losses = []
        self.watch(history)

    def _saved(self) -> dict[str, Any]:
        return {
            "weights": snapshot(self.method, self.frozen),
            # Such as a counter that ramps a loss up.
            "numbers": {
                k: v for k, v in vars(self.method).items() if type(v) in (int, float, bool)
            },
            "others": snapshot(self._others),
            "best": self._best,
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "best_scores": self._best_scores,
            "history": self._history.model_dump(),
            "losses": self._losses,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        restore(self.method, saved["weights"], self.frozen)
        vars(self.method).update(saved["numbers"])
        restore(self._others, saved["others"])
        self.method.to(self.data.inputs.device)
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        self._best, self._losses = saved["best"], saved["losses"]
        self._best_scores = saved["best_scores"]
        self._history = History.model_validate(saved["history"])
