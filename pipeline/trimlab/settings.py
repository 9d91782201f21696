"""All of a run's settings. Each default is written once, on the dataclass that uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from trimlab import options, steps
from trimlab.baseline.origin import ModelSettings
from trimlab.data.dataset import DataSettings
from trimlab.errors import TrimlabError, suggest
from trimlab.measure.latency import MeasureSettings
from trimlab.options import MOST_CLASSES, NonNegative, Pixels
from trimlab.records import CORE_METHODS, Budget
from trimlab.training.schedule import Schedule


@dataclass(frozen=True)
class Paths:
    artifacts: Path = Path("artifacts")
    #: By default, a folder named after the study, under `reports`.
    report: Path | None = None


@dataclass(frozen=True)
class WandbSettings:
    #: By default WANDB_MODE; without that, online if there is a key and offline if not.
    mode: Literal["online", "offline", "disabled"] | None = None
    project: str | None = None
    entity: str | None = None


@dataclass(frozen=True)
class InspectSettings:
    size: Pixels | None = None
    classes: Annotated[int, Field(ge=2, le=MOST_CLASSES)] | None = None
    channels: Literal[1, 3] | None = None
    json: Path | None = None


@dataclass(frozen=True)
class SearchSettings:
    #: With no budget, the front is mapped at and between these losses of accuracy, in points.
    #: By default they follow the baseline's error.
    drops: Annotated[tuple[NonNegative, ...], Field(min_length=1, max_length=20)] | None = None


@dataclass(frozen=True)
class Recipe:
    #: Each is a step's name, or a mapping from its name to its settings.
    steps: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Settings:
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: Schedule = field(default_factory=Schedule)
    measure: MeasureSettings = field(default_factory=MeasureSettings)
    budget: Budget = field(default_factory=Budget)
    paths: Paths = field(default_factory=Paths)
    wandb: WandbSettings = field(default_factory=WandbSettings)
    inspect: InspectSettings = field(default_factory=InspectSettings)
    recipe: Recipe = field(default_factory=Recipe)
    search: SearchSettings = field(default_factory=SearchSettings)
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"
    dry_run: bool = False

    # What `all` compares: each method's rows and the baseline, plain and in each encoding.
    methods: tuple[str, ...] = CORE_METHODS
    encodings: tuple[str, ...] = ("int8",)
    recipes: tuple[tuple[Any, ...], ...] = ()
    controls: bool = False

    # What `export` hands over.
    row: str = "best"
    to: Path = Path("shipped")
    program: bool = False
    overwrite: bool = False

    #: For `report`: a bundle's result file.
    timings: Path | None = None
    #: For `artifacts`: names from its list.
    delete: tuple[str, ...] = ()

    #: The values given under each step's name. They are checked when the step is planned.
    sections: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_settings(values: Mapping[str, Any]) -> Settings:
    own = {field.name for field in fields(Settings)} - {"sections"}
    sections = {}
    for name in values.keys() - own:
        if name not in steps.built_in():
            raise TrimlabError(f"Unknown key {name}. {suggest(name, own | {*steps.built_in()})}")
        kind, section = steps.built_in()[name], values[name]
        for variant in spread_out(kind, section) if isinstance(section, Mapping) else [section]:
            options.build(kind, variant, name)
        sections[name] = dict(section)
    settings = options.build(Settings, {key: values[key] for key in own & values.keys()})
    return replace(settings, sections=sections)


def spread_out(kind: type[steps.Method], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The settings of each row that a method's stage makes."""
    variants = [dict(given)]
    for key, usual in kind.spread.items():
        chosen = given.get(key, usual)
        values = chosen if isinstance(chosen, list | tuple) and chosen else [chosen]
        variants = [variant | {key: value} for variant in variants for value in values]
    return variants
