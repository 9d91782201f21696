"""What a study knows about its models, as stored in the artifacts and in results.json."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from trimlab.errors import DamagedError, TrimlabError, gist, suggest
from trimlab.files import write_text
from trimlab.options import NonNegative, Positive

FORMAT = 1
RESULTS = "results.json"
CORE_METHODS = ("prune", "distill", "mobilenet")
#: The title of a table in a model's log.
CHANNELS_KEPT = "Channels kept"
#: The fields of a row that are averaged over seeds, and logged.
FIGURES = (
    *("val_accuracy", "test_accuracy", "val_balanced_accuracy", "test_balanced_accuracy"),
    *("latency_ms", "latency_p95_ms", "speedup", "size_bytes", "size_ratio"),
    *("params", "macs", "train_seconds"),
)

Interval = tuple[float, float]
Table = list[dict[str, Any]]
T = TypeVar("T")


@dataclass(frozen=True)
class Budget:
    """What a shipped model must meet. Accuracy is judged on validation images."""

    #: In points; one, if no limit is given at all.
    accuracy_drop: NonNegative | None = None
    latency_ms: Positive | None = None
    size_mb: Positive | None = None
    metric: Literal["accuracy", "balanced_accuracy"] = "accuracy"
    #: The search's time in all.
    minutes: Annotated[float, Field(gt=0, le=100_000)] = 60.0

    @property
    def given(self) -> bool:
        return (self.accuracy_drop, self.latency_ms, self.size_mb) != (None, None, None)

    @property
    def allowed_drop(self) -> float | None:
        return self.accuracy_drop if self.given else 1.0


@dataclass(frozen=True)
class Epoch:
    loss: float
    val_accuracy: float
    seconds: float
    loading_seconds: float


@dataclass
class Log:
    """What a step has to say about its own run."""

    seconds: float = 0.0
    curve: list[Epoch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)


@dataclass(kw_only=True)
class Model:
    """A finished model: how it was made, and what its file scores on any machine."""

    name: str
    key: str
    method: str
    parent: str | None
    #: Its file is an encoding of its parent's network.
    encoded: bool
    seed: int
    network: str
    settings: list[dict[str, Any]]
    input: dict[str, Any]
    constraint: str | None
    params: int
    macs: int
    size_bytes: int
    packed_bytes: int | None
    sha256: str
    val_accuracy: float
    val_balanced_accuracy: float
    test_accuracy: float
    test_balanced_accuracy: float
    train_seconds: float
    log: Log
    #: The hash of its parent's file.
    made_from: str | None = None
    #: The steps that remake it, each with the settings that are not its defaults.
    recipe: list[dict[str, dict[str, Any]]] = field(default_factory=list)

    def score(self, split: str, metric: str) -> float:
        return getattr(self, f"{split}_{metric}")


M = TypeVar("M", bound=Model)


@dataclass(kw_only=True)
class Row(Model):
    """A model in a report: timed in one sitting and set beside the baseline of its seed."""

    onnx: str
    weights: str
    packed: str | None
    latency_ms: float
    latency_interval_ms: Interval
    latency_p95_ms: float
    speedup: float
    speedup_interval: Interval
    size_ratio: float
    accuracy_change: float
    accuracy_change_interval: Interval
    #: For a search's finalist, the validation accuracy that is put down to picking among many.
    selection_allowance: float = 0.0


@dataclass(frozen=True)
class Latency:
    median_ms: float
    interval_ms: Interval
    p95_ms: float
    blocks_ms: list[float]
    #: At the sitting's `throughput_batch`.
    images_per_second: float | None = None
    load_ms: float | None = None
    #: What loading and running the model add to a process.
    peak_memory_mb: float | None = None
    #: The time of each layer, then of each other kind of operator, where the runtime tells.
    layers_ms: dict[str, float] = field(default_factory=dict)
    #: On the user's device, whether the file answered as it does where it was scored.
    agrees: bool = True


@dataclass
class Sitting:
    """One timing of a study's files, all together. `latency` is keyed by the files' hashes."""

    id: str
    date: str
    machine: dict[str, Any]
    latency: dict[str, Latency]
    sparse_kernels: Table = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    id: str
    name: str
    data: dict[str, Any]
    classes: list[str]
    #: The overrides that choose it on the command line; None if it was made from Python.
    overrides: list[str] | None = None


@dataclass(frozen=True)
class Control:
    """The row `control` is the row `row` without its method's idea."""

    row: str
    control: str
    #: What the control is, such as "the same student without a teacher".
    what: str


@dataclass(frozen=True)
class Search:
    """What the search of one seed has done."""

    seed: int
    minutes: float
    timed: int
    tried: int
    finalists: list[str]


@dataclass
class Results:
    study: Study
    budget: Budget
    best: str | None
    sitting: Sitting
    skipped: dict[str, str]
    models: list[Row]
    controls: list[Control] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    #: Models whose making crashed or diverged, with the cause.
    failed: dict[str, str] = field(default_factory=dict)

    def row(self, name: str) -> Row:
        """The row of that name; "best" is the fastest within the budget."""
        rows = {row.name: row for row in self.models}
        if name == "best" and self.best is None:
            raise TrimlabError("No model meets the budget. Loosen budget.*, or name a row.")
        if name != "best" and name not in rows:
            raise TrimlabError(f"The study has no row {name}. {suggest(name, rows)}")
        return rows[str(self.best) if name == "best" else name]


def baseline_of(model: Model, models: Iterable[M]) -> M:
    return next(other for other in models if other.parent is None and other.seed == model.seed)


def require_format(version: object, path: Path) -> None:
    if version != FORMAT:
        raise TrimlabError(
            f"{path} has format {version}, and this trimlab reads format {FORMAT}. "
            "If a newer trimlab wrote it, upgrade; the file is left as it is."
        )


def write(path: Path, record: object) -> None:
    fields = TypeAdapter(type(record)).dump_python(record, mode="json")
    write_text(path, json.dumps({"format": FORMAT, **fields}, indent=1, ensure_ascii=False) + "\n")


def read(path: Path, kind: type[T]) -> T:
    try:
        fields = json.loads(path.read_bytes())
        require_format(fields.pop("format"), path)
        return TypeAdapter(kind).validate_python(fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(
            f"{path} is damaged or was not written by trimlab ({gist(error)}). "
            "Move it away and run again."
        ) from None
