"""All that a search has learnt. It is stored after every piece of work, so a search can go on."""

from dataclasses import dataclass, field
from typing import Any

from trimlab.files import digest


@dataclass(frozen=True)
class Shape:
    """A step with the settings that fix its network."""

    family: str
    step: str
    settings: dict[str, Any]

    @property
    def id(self) -> str:
        return digest(self.step, self.settings)


@dataclass(frozen=True)
class Cost:
    #: As a share of the baseline's, timed beside it: times from different moments drift.
    time: float
    size_bytes: int


@dataclass(frozen=True)
class Trial:
    #: On validation images: the log-loss, which is much less noisy, and the share wrong.
    loss: float
    error: float
    epoch_seconds: float


@dataclass
class Candidate:
    shape: Shape
    features: list[float]
    plain: Cost
    int8: Cost | None
    trial: Trial | None = None
    #: Its training failed, so it is not tried again.
    failed: bool = False


@dataclass
class Finalist:
    candidate: str
    recipe: list[dict[str, dict[str, Any]]]
    #: Empty until it is trained.
    rows: list[str] = field(default_factory=list)
    error: float | None = None


@dataclass
class Ledger:
    seed: int
    candidates: dict[str, Candidate] = field(default_factory=dict)
    finalists: list[Finalist] = field(default_factory=list)
    #: By family. Trials compare only if they are equally long.
    trial_epochs: dict[str, float] = field(default_factory=dict)
    #: By goal: another budget reuses what was learnt, and gets its own time.
    seconds: dict[str, float] = field(default_factory=dict)

    def tried(self, family: str | None = None) -> list[Candidate]:
        return [c for c in self.candidates.values() if c.trial and family in (None, c.shape.family)]
