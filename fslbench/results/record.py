"""The result record: one JSON file for each run."""

import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

FORMAT = 1
SETTINGS_LENGTH = 12  # the start of an id, which runs that differ only in source code share
# The splits of a user's own data: made from a hash, or taken from the source's folders.
AUTOMATIC, GIVEN = "auto", "given"


class Point(BaseModel):
    """One point of a learning curve."""

    step: int
    loss: float  # the mean since the last point
    accuracy: float | None  # on validation classes

    @property
    def note(self) -> str:
        validation = "" if self.accuracy is None else f", validation {self.accuracy:.1f}%"
        return f"loss {self.loss:.3f}{validation}"


class History(BaseModel):
    """How one stage of training went."""

    name: str
    steps: int
    seconds: float
    chosen_step: int = 0
    points: list[Point]


class Record(BaseModel):
    """A run's settings, scores and provenance. Accuracies are in percent."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, protected_namespaces=())

    format: Literal[1] = 1
    id: str = ""
    method: str
    label: str | None = None
    dataset: str
    split: str
    backbone: str
    recipe: str
    ways: int
    shots: int
    queries: int
    seed: int
    on: Literal["test", "val"]
    transductive: bool
    accuracy: float
    ci95: float | None
    episodes_id: str
    options: dict[str, Any] = {}
    overrides: dict[str, Any] = {}  # the options that differ from the recipe
    protocol: dict[str, Any] = {}  # the protocol options that differ from the usual
    protocol_version: int = 1
    image_size: int | None = None
    partial: bool = False
    generated: bool = False
    outside_data: bool = False
    default_split: bool = True
    default_backbone: bool = True
    data_id: str = ""
    preprocessing_id: str = ""
    source_id: str = ""
    model_id: str = ""
    created: AwareDatetime = datetime.fromtimestamp(0, UTC)
    seconds: dict[str, float] = {}
    hardware: dict[str, str | int] = {}
    versions: dict[str, str] = {}
    stages: list[History] = []
    episode_accuracies: list[Annotated[float, Field(ge=0, le=100)]] = Field(
        min_length=1, repr=False
    )

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        mean = sum(self.episode_accuracies) / len(self.episode_accuracies)
        if not math.isclose(mean, self.accuracy, abs_tol=0.01):
            raise ValueError("its accuracy is not the mean of its episodes' accuracies")
        return self

    @property
    def episodes(self) -> int:
        return len(self.episode_accuracies)
