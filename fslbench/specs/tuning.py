"""Search spaces, and how a run's options were tuned."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

USUAL_TRIALS, MOST_TRIALS = 30, 10_000


class Between(BaseModel):
    """`Between(low, high, log=False)` is a range to search, of whole numbers if the option is."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: float
    high: float
    log: bool = False

    def __init__(self, low: float | None = None, high: float | None = None, **log: bool) -> None:
        super().__init__(low=low, high=high, **log)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and a logarithmic one low > 0")
        return self

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{' (log)' * self.log}"


Space = dict[str, Between | list[Any]]  # for each option, a range or its choices


class Tuning(BaseModel):
    """A budget of trials on validation classes, and once they are done, their outcome."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    trials: int = Field(default=USUAL_TRIALS, ge=1, le=MOST_TRIALS)
    narrowed: Space = {}  # what a suite changed in the method's own space
    space: Space = {}
    fixed: list[str] = []  # options of the space that the user set
    seed: int = 0  # of the search, and of the trials' trainings
    best: dict[str, Any] = {}
    val_accuracy: float | None = None  # of the best trial
    default_val_accuracy: float | None = None
    pruned: int = 0
    failed: int = 0

    @property
    def budget(self) -> tuple[int, str]:
        """What was asked for."""
        return self.trials, spelled_space(self.narrowed)

    @property
    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"trials", "narrowed", "space", "seed"})


def spelled_space(space: Space) -> str:
    return ", ".join(f"{key} in {space[key]}" for key in sorted(space))
