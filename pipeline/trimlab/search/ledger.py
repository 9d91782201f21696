"""All that a search has learnt. It is stored after every piece of work, so a search can go on."""

from dataclasses import dataclass, field, replace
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
    #: Of its int8 file, which may have had to leave layers in float.
    int8: Cost | None = None


@dataclass
class Ledger:
    seed: int
    candidates: dict[str, Candidate] = field(default_factory=dict)
    finalists: list[Finalist] = field(default_factory=list)
    #: Finalists before this one were trained in far less time, and say little of the rest.
    current: int = 0
    trial_seconds: float = 0.0
    #: By family. Trials compare only if they are equally long.
    trial_epochs: dict[str, float] = field(default_factory=dict)
    #: By goal: another budget reuses what was learnt, and gets its own time.
    seconds: dict[str, float] = field(default_factory=dict)

    def pace(self, trial_seconds: float) -> None:
        """With much more time, the trials are too short to build on. The timings still hold."""
        if trial_seconds > 3 * self.trial_seconds:
            self.trial_seconds, self.trial_epochs = trial_seconds, {}
            self.current = len(self.finalists)
            for candidate in self.candidates.values():
                candidate.trial = None

    def recent(self) -> list[Finalist]:
        return self.finalists[self.current :]

    def realistic(self, candidate: Candidate) -> Candidate:
        """With int8's cost as it has turned out at best in its family."""
        pairs = [
            (finalist.int8, drafted.int8)
            for finalist in self.finalists
            if (drafted := self.candidates[finalist.candidate]).shape.family
            == candidate.shape.family
            if finalist.int8 and drafted.int8
        ]
        if not pairs or candidate.int8 is None:
            return candidate
        slower = min(real.time / draft.time for real, draft in pairs)
        larger = min(real.size_bytes / draft.size_bytes for real, draft in pairs)
        cost = Cost(candidate.int8.time * slower, round(candidate.int8.size_bytes * larger))
        return replace(candidate, int8=cost)

    def tried(self, family: str | None = None) -> list[Candidate]:
        return [c for c in self.candidates.values() if c.trial and family in (None, c.shape.family)]
