"""What a user asks for: the settings of one run."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from fslbench.specs.sizes import ALL, Size, parsed
from fslbench.specs.tuning import Tuning
from fslbench.support.errors import UserError, validated

Recipe = Literal["smoke", "fast", "paper"]
RECIPES: tuple[str, ...] = get_args(Recipe)
SET_BY_SAMPLERS: dict[str, dict[str, Size]] = {
    "all-way": {"queries": ALL},
    "meta-dataset": {"ways": "5-50", "shots": "1-496", "queries": 10},
}


class Protocol(BaseModel):
    """The harness's own options (`--protocol KEY=VALUE`). The defaults are the usual protocol."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    sampler: str | None = None  # None leaves it to the ways and shots
    groups: bool = True
    group_column: str | None = None
    prompt: str | None = Field(default=None, pattern=r"\{\}")
    image_size: int | None = Field(default=None, ge=16, le=1024)
    crop: bool = False
    labelled: float = Field(default=1.0, gt=0, le=1)
    labelled_level: Literal["sample", "task"] = "sample"
    imbalance: float | None = Field(default=None, ge=0.01)
    reuse_images: bool = True
    test_on: str | None = None
    test_split: str | None = None
    test_source: Path | None = None
    path_column: str | None = None  # in a user's list of images
    label_column: str | None = None
    namesakes: str | None = None  # scored classes that only share a name with a trained one
    precision: Literal["auto", "float32"] = "auto"

    @model_validator(mode="after")
    def _are_consistent(self) -> Self:
        if self.test_on is None and (self.test_split or self.test_source):
            raise ValueError("test_split and test_source need test_on")
        if self.labelled == 1 and self.labelled_level != "sample":
            raise ValueError("labelled_level needs a labelled share below 1")
        if self.imbalance and not self.reuse_images:
            raise ValueError("imbalance can't be combined with reuse_images=false")
        return self


class Request(BaseModel):
    """The arguments of `fslbench.run`, checked."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    method: Any = "protonet"
    dataset: Any = "glyphs"
    source: Path | None = None
    split: str | Path | None = None
    ways: Annotated[Size, BeforeValidator(partial(parsed, least=2))] = 5
    shots: Annotated[Size, BeforeValidator(partial(parsed, least=0))] = 1
    queries: Annotated[int, Field(ge=1)] | Literal["all"] = 15
    episodes: int | None = Field(default=None, ge=1, le=100_000)  # None leaves it to the sampler
    seed: int = Field(default=0, ge=0, lt=2**32)
    on: Literal["test", "val"] = "test"
    protocol: Protocol = Protocol()
    label: str | None = Field(default=None, min_length=1, max_length=200)
    recipe: Recipe = "fast"
    backbone: str | None = None
    weights: Path | None = None
    pretraining: Any = None
    options: dict[str, Any] = {}
    tuning: Tuning | None = None
    device: str = "auto"
    plugins: tuple[Path, ...] = ()

    @property
    def sampler(self) -> str:
        return self.protocol.sampler or self._implied_sampler

    @property
    def _implied_sampler(self) -> str:
        if self.ways == ALL:
            return "all-way"
        return "fixed" if isinstance(self.ways, int) and isinstance(self.shots, int) else "variable"

    @model_validator(mode="after")
    def _suits_its_sampler(self) -> Self:
        sampler, implied, protocol = self.sampler, self._implied_sampler, self.protocol
        if self.ways != ALL and ALL in (self.shots, self.queries):
            raise ValueError("all shots or queries need --ways all")
        if self.ways == ALL and isinstance(self.shots, str) and self.shots != ALL:
            raise ValueError("--ways all takes one number of shots, or all")
        if sampler != implied and {sampler, implied} & {"all-way"} or sampler == "fixed" != implied:
            raise ValueError(
                f"the sampler {sampler} can't draw --ways {self.ways} --shots {self.shots}"
            )
        if sampler == "variable" and self.shots == 0:
            raise ValueError("--shots 0 takes one number of ways, or all")
        if sampler != "fixed" and (protocol.imbalance or not protocol.reuse_images):
            raise ValueError("imbalance and reuse_images=false need one number of ways and shots")
        return self


def make_request(**arguments: Any) -> Request:
    """Check a run's arguments. None stands for the default."""
    given = {key: value for key, value in arguments.items() if value is not None}
    given["protocol"] = from_text(Protocol, given.get("protocol", {}), "protocol option")
    request = validated(Request, given, "argument")
    if request.protocol.sampler == request._implied_sampler:  # One run has one name.
        given["protocol"] = request.protocol.model_copy(update={"sampler": None})
    for key, value in SET_BY_SAMPLERS.get(request.sampler, {}).items():
        if getattr(request, key) not in (value, Request.model_fields[key].default):
            raise UserError(f"The sampler {request.sampler} sets the {key} itself. Drop --{key}.")
        given[key] = value
    return validated(Request, given, "argument")


def from_text[Schema: BaseModel](
    model: type[Schema], values: Mapping[str, Any], kind: str, prefix: str = ""
) -> Schema:
    """Options whose values may be as typed: "none" where None is allowed, and JSON for lists."""
    converted = dict(values)
    for key, value in values.items():
        if not isinstance(value, str) or key not in model.model_fields:
            continue
        text = "null" if value.lower() in ("none", "null") else value
        if text == "null" or text.startswith(("[", "{")):
            adapter = TypeAdapter[Any](model.model_fields[key].annotation or Any)
            with suppress(ValidationError):
                converted[key] = adapter.validate_json(text)
    return validated(model, converted, kind, prefix)
