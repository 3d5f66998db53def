"""The result record: one JSON file for each run."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, product
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from fslbench.results.diagnostics import Diagnostics
from fslbench.results.influence import Influence
from fslbench.specs.spec import AUTOMATIC, GIVEN, USUAL_PRETRAINING, Spec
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
    peak_memory: float | None = None  # MB in tensors, in its first step


class Record(Diagnostics, Spec):
    """A run's specification, scores and provenance. Accuracies are in percent."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    format: Literal[1] = 1
    id: str = ""  # also the name of its file
    transductive: bool
    uses_validation: bool = False  # whether the method saw the all-way protocol's validation images
    accuracy: float  # the mean over the episodes
    ci95: float | None  # half the 95% interval, over the choice of episodes
    ci95_data: float | None = None  # the same, also over the images that the dataset holds
    source_id: str = ""  # a hash of all the plugins' code, and the files that they name
    method_source_id: str = ""  # the same without the pretraining's
    loaded_id: str = ""  # of the weights that plugins load, and don't draw
    backbone_id: str = ""  # of the pretrained or frozen weights that the method was given
    weights_id: str = ""  # of the weights after all training
    model_id: str = ""  # the model's entry in the cache
    images_id: str = ""  # that of the scored images
    created: AwareDatetime = datetime.fromtimestamp(0, UTC)
    seconds: dict[str, float] = {}
    hardware: dict[str, str | int] = {}
    versions: dict[str, str] = {}
    stages: list[History] = []  # the learning curves
    influence: Influence | None = Field(default=None, repr=False)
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
    def _fills_in_what_it_implies(self) -> Self:
        """A record without a `weights_id` lacks these keys. Learning curves name its weights."""
        if self.weights_id:
            return self
        if self.stages and self.stages[0].name == "pretraining":
            implied = "cosine" if self.method == "baseline++" else USUAL_PRETRAINING
            self.pretraining = self.pretraining or implied
            self.backbone_id = self.backbone_id or digest(repr(self.stages[0].points))
        elif self.outside_data:
            self.backbone_id = self.backbone_id or self.backbone
        self.own_data |= self.split in (AUTOMATIC, GIVEN) and not self.generated
        return self

    @property
    def frozen(self) -> bool:
        return bool(self.backbone_id) and not self.pretraining

    @property
    def training_id(self) -> str:
        return self.weights_id or digest([repr(stage.points) for stage in self.stages])

    @property
    def true_id(self) -> str:
        """The id that goes with the record's content."""
        if self.weights_id:
            return planned_id(self, self.source_id, self.loaded_id) + self.weights_id[:6]
        ids = (self._id_without_weights(options) for options in _readings(self.options))
        return self.id if self.id in ids else self._id_without_weights(self.options)

    def _id_without_weights(self, options: dict[str, Any]) -> str:
        settings = self.model_copy(update={"pretraining": None, "options": options})
        return settings.settings_id + self.source_id[:8]

    @property
    def episodes(self) -> int:
        return len(self.episode_accuracies)


def planned_id(spec: Spec, source_id: str, loaded_id: str) -> str:
    """The part of an id that is known before the run. The trained weights supply the rest.

    So two trainings that ended differently, as on other hardware, are two records.
    """
    return spec.settings_id + digest(source_id, loaded_id)[:8]


def _readings(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """What options may have been, in a record without a `weights_id`: it has null for infinity."""
    empty = [key for key, value in options.items() if value is None]
    for values in islice(product((None, math.inf, -math.inf), repeat=len(empty)), 3**7):
        yield options | dict(zip(empty, values, strict=True))
