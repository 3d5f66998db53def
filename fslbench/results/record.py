"""The result record: one JSON file for each run."""

import math
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from fslbench.specs.spec import USUAL_PRETRAINING, Spec
from fslbench.support.fingerprint import digest

FORMAT = 1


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


class Record(Spec):
    """A run's specification, scores and provenance. Accuracies are in percent."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    format: Literal[1] = 1
    id: str = ""
    transductive: bool
    accuracy: float
    ci95: float | None
    source_id: str = ""  # all the plugins' code, and the files that they name
    method_source_id: str = ""  # the same without the pretraining's
    start_id: str = ""  # the weights before any training
    backbone_id: str = ""  # the pretrained or frozen weights that the method was given
    weights_id: str = ""  # the weights after all training
    model_id: str = ""  # the entry in the cache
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

    @model_validator(mode="after")
    def _names_its_pretraining(self) -> Self:
        """Records without a `weights_id` know their pretraining only as a stage."""
        if not self.weights_id and any(stage.name == "pretraining" for stage in self.stages):
            implied = "cosine" if self.method == "baseline++" else USUAL_PRETRAINING
            self.pretraining = self.pretraining or implied
        return self

    @property
    def true_id(self) -> str:
        """The id that goes with the record's content."""
        if not self.weights_id:
            return self.model_copy(update={"pretraining": None}).settings_id + self.source_id[:8]
        return planned_id(self, self.source_id, self.start_id) + self.weights_id[:6]

    @property
    def episodes(self) -> int:
        return len(self.episode_accuracies)


def planned_id(spec: Spec, source_id: str, start_id: str) -> str:
    """The part of an id that is known before the run. The trained weights supply the rest.

    So two trainings that ended differently, as on other hardware, are two records.
    """
    return spec.settings_id + digest(source_id, start_id)[:8]
