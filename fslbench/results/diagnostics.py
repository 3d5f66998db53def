"""What a record holds besides accuracy. Records of earlier versions have none of it."""

from pydantic import BaseModel, Field


class Confusion(BaseModel):
    label: str
    taken_for: str
    share: float  # of that class's queries, in percent


class Missed(Confusion):
    """An image, by the hash of its pixels. `share` is of the times that it was a query."""

    image: str


class Diagnostics(BaseModel):
    balanced_accuracy: float | None = None  # the mean over episodes of their classes' mean recall
    log_loss: float | None = None
    calibration_error: float | None = None  # in points
    parameters: int | None = None
    peak_memory: float | None = None  # MB in tensors, in a step of training or in an episode
    episode_memory: float | None = None
    class_accuracies: dict[str, float] = Field(default={}, repr=False)  # from the worst up
    confusions: list[Confusion] = Field(default=[], repr=False)
    missed: list[Missed] = Field(default=[], repr=False)
