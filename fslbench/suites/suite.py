"""A suite: a TOML file of methods x datasets x ways x shots x seeds x options."""

import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from fslbench.results.places import USUAL_EPISODES
from fslbench.results.record import Record
from fslbench.results.selectors import of_dataset
from fslbench.specs.request import SET_BY_SAMPLERS, Recipe, Request, make_request
from fslbench.specs.sizes import ALL, Size
from fslbench.specs.spec import AS_REQUESTED
from fslbench.specs.tuning import Between, Tuning
from fslbench.specs.values import spelled
from fslbench.support.errors import UserError, unknown, validated
from fslbench.support.files import read_text

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
MOST_RUNS = 100_000
DEFAULT = "default"  # a method's own backbone or pretraining

type OneOrMore[Item] = Annotated[
    list[Item],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]
Axes = dict[str, OneOrMore[Any]]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Method(_Table):
    name: str
    label: str | None = None
    group: str | None = None
    backbone: OneOrMore[str] | None = None
    weights: OneOrMore[str] | None = None
    pretraining: OneOrMore[str] | None = None
    trials: StrictInt | None = None
    search: dict[str, Any] = {}
    options: Axes = {}
    protocol: Axes = {}


class _Dataset(_Table):
    name: str
    source: str | None = None
    split: str | None = None
    weights: OneOrMore[str] | None = None
    ways: OneOrMore[StrictInt | str] | None = None
    shots: OneOrMore[StrictInt | str] | None = None
    protocol: Axes = {}


class _File(_Table):
    title: str = ""
    methods: OneOrMore[str | dict[str, Any]]
    datasets: OneOrMore[str | dict[str, Any]] = ["glyphs"]
    ways: OneOrMore[StrictInt | str] = [5]
    shots: OneOrMore[StrictInt | str] = [1]
    seeds: OneOrMore[StrictInt] = [0]
    queries: StrictInt = 15
    episodes: StrictInt | None = None
    recipe: Recipe = "fast"
    on: str = "test"
    backbone: OneOrMore[str] = [DEFAULT]
    weights: OneOrMore[str] = [DEFAULT]
    pretraining: OneOrMore[str] = [DEFAULT]
    trials: StrictInt = 0
    options: Axes = {}
    protocol: Axes = {}
    plugins: OneOrMore[str] = []


class Place(NamedTuple):
    """Of a request's method among the suite's."""

    number: int
    group: str | None


@dataclass(frozen=True)
class Suite:
    path: Path
    title: str
    requests: list[Request]
    places: list[Place]

    def answered(self, records: Sequence[Record]) -> dict[str, int]:
        """For each record that answers a request, by its id, the number of that request."""
        wanted: dict[tuple[Any, ...], list[tuple[int, Request]]] = {}
        for number, request in enumerate(self.requests):
            wanted.setdefault(_as_requested(request), []).append((number, request))
        datasets = {request.dataset for request in self.requests}
        of_data = {dataset: set(map(id, of_dataset(records, dataset))) for dataset in datasets}
        return {
            record.id: number
            for record in records
            for number, request in reversed(wanted.get(_as_requested(record), []))
            if id(record) in of_data[request.dataset] and _answers(record, request)
        }


def load_suite(name: Path | str, recipe: str | None = None) -> Suite:
    """A shipped suite or a user's file. `recipe` replaces the file's own."""
    path = SHIPPED.get(str(name), Path(name))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"The suite file {path} does not exist.")
        raise unknown("suite", str(name), SHIPPED)
    text = read_text(path)
    try:
        content = tomllib.loads(text) | ({"recipe": recipe} if recipe else {})
        file = validated(_File, content, "key")
        unique = {repr(each): (each, group) for each, group in _requests(file, path.parent)}
    except (tomllib.TOMLDecodeError, UserError) as error:
        raise UserError(f"{path}: {error}") from None
    return Suite(path, file.title, *map(list, zip(*unique.values(), strict=True)))


def title_of(request: Request) -> str:
    choices = request.model_dump(
        include={"backbone", "weights", "pretraining", "split", "label"}, exclude_none=True
    )
    protocol = request.protocol.model_dump(mode="json", exclude_defaults=True)
    choices |= {"trials": request.tuning.trials} if request.tuning else {}
    extras = spelled(
        {key: str(value) for key, value in choices.items()} | protocol | request.options
    )
    return (
        f"{request.method} on {request.dataset}, {request.ways}-way {request.shots}-shot, "
        f"{request.recipe}, seed {request.seed}{f' ({extras})' if extras else ''}"
    )


def _requests(file: _File, folder: Path) -> Iterator[tuple[Request, Place]]:
    def nearby(name: str | None) -> str | None:
        """Paths are relative to the suite's file."""
        if name is None or not (path := folder / Path(name).expanduser()).exists():
            return name
        return str(path.absolute())

    def dataset_nearby(name: str) -> str | None:
        """A bare word is a registered name, even beside a folder that is called the same."""
        return nearby(name) if "/" in name or "." in name else name

    methods = [_entry(_Method, entry, "methods") for entry in file.methods]
    datasets = [_entry(_Dataset, entry, "datasets") for entry in file.datasets]
    runs = 0
    for dataset, (number, method) in product(datasets, enumerate(methods)):
        options = file.options | method.options
        protocol = file.protocol | dataset.protocol | method.protocol
        shot_counts = dataset.shots or file.shots
        networks = [
            method.backbone or file.backbone,
            method.weights or dataset.weights or file.weights,
            method.pretraining or file.pretraining,
        ]
        axes = [
            file.seeds,
            dataset.ways or file.ways,
            shot_counts,
            *networks,
            *options.values(),
            *protocol.values(),
        ]
        if (runs := runs + math.prod(map(len, axes))) > MOST_RUNS:
            raise UserError(f"it holds more than the limit of {MOST_RUNS:,} runs.")
        for key in protocol.keys() & {"test_on", "test_source", "test_split"}:
            resolve = dataset_nearby if key == "test_on" else nearby
            protocol[key] = [resolve(str(value)) for value in protocol[key]]
        for backbone, weights, pretraining, seed, ways, shots, chosen, changed in product(
            *networks, *axes[:3], _combinations(options), _combinations(protocol)
        ):
            request = make_request(
                **file.model_dump(include={"episodes", "recipe", "on"}),
                method=method.name,
                label=method.label,
                backbone=None if backbone == DEFAULT else backbone,
                weights=None if weights == DEFAULT else nearby(str(weights)),
                pretraining=None if pretraining == DEFAULT else pretraining,
                tuning=_tuning(file, method),
                dataset=dataset_nearby(dataset.name),
                source=nearby(dataset.source),
                split=nearby(dataset.split),
                seed=seed,
                **_sizes(ways, shots, file.queries, changed),
                options=chosen,
                protocol=changed,
                plugins=[nearby(plugin) for plugin in file.plugins],
            )
            yield request, Place(number, method.group)


def _sizes(ways: Any, shots: Any, queries: int, protocol: Any) -> dict[str, Size]:
    """A file's sizes are not meant for the samplers that set their own."""
    sampler = "all-way" if str(ways).lower() == ALL else str(protocol.get("sampler"))
    return {"ways": ways, "shots": shots, "queries": queries} | SET_BY_SAMPLERS.get(sampler, {})


def _tuning(file: _File, method: _Method) -> Tuning | None:
    trials = file.trials if method.trials is None else method.trials
    if method.search and not trials:
        raise UserError(f"{method.name} has a `search`, but no `trials`.")
    if fixed := method.search.keys() & {*file.options, *method.options}:
        raise UserError(f"'{min(fixed)}' of {method.name} is both in `options` and in `search`.")
    narrowed = {
        key: validated(Between, values, f"'{key}' key") if isinstance(values, dict) else values
        for key, values in method.search.items()
    }
    given = {"trials": trials, "narrowed": narrowed, "seed": file.seeds[0]}
    return validated(Tuning, given, "key") if trials else None


def _entry(model: Any, entry: str | dict[str, Any], key: str) -> Any:
    return validated(model, {"name": entry} if isinstance(entry, str) else entry, f"{key} key")


def _combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values())]


def _as_requested(run: Request | Record) -> tuple[Any, ...]:
    return tuple(getattr(run, name) for name in AS_REQUESTED)


def _answers(record: Record, request: Request) -> bool:
    usual = (
        record.episodes == USUAL_EPISODES
        if record.default_episodes is None
        else record.default_episodes
    )
    enough = record.episodes == request.episodes if request.episodes else usual
    return (enough or not request.protocol.reuse_images) and record.answers(request)
