"""How long and how hard to train, with defaults that follow the data."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field

from trimlab.options import NonNegative, Positive, filled

# Narrow and separable layers start with larger weights than a baseline's, and need larger steps.
STUDENT_PACE = 3.0


@dataclass(frozen=True)
class Situation:
    """What a step may know when it fills in its defaults."""

    size: int
    small: bool
    colour: bool
    images: int
    #: The network arrives with weights that were trained elsewhere, and wants gentle training.
    transfer: bool = False
    #: Students should start from pretrained weights, as the baseline did.
    pretrained: bool = False
    #: The step comes straight after the baseline.
    first: bool = True
    #: The step removes so much that the network has to learn anew.
    cut: bool = False


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Settings left as None are chosen from the data."""

    epochs: Annotated[float, Field(ge=0, le=10_000)] | None = None
    optimiser: Literal["muon", "adamw"] | None = None
    #: For pretrained weights or AdamW, None is chosen from the weights' size when training starts.
    lr: Positive | None = None
    batch_size: Annotated[int, Field(ge=2)] | None = None
    weight_decay: NonNegative = 0.05
    jitter: Annotated[float, Field(ge=0, le=0.9)] | None = None
    #: The last third of the run has a third of the jitter.
    settle: bool | None = None
    erase: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    smoothing: Annotated[float, Field(ge=0, lt=1)] | None = None

    def suited(self, situation: Situation, effort: float = 1.0, pace: float = 1.0) -> Self:
        """Fill in the defaults. `effort` and `pace` scale a baseline's epochs and Muon rate."""
        usual_batch = 128 if situation.small else 32
        batch = max(2, min(usual_batch, max(16, situation.images // 32), situation.images))
        steps = math.ceil(situation.images / batch)
        if situation.transfer:
            epochs = min(max(3, round(1500 / steps)), 30)
            # A pretrained student has less to learn than a new one.
            effort = effort / 2 if effort > 1 else effort
        else:
            epochs = min(max(16 if situation.colour else 6, round(400 / steps)), 40)
        schedule = filled(
            self,
            epochs=float(max(1, round(epochs * effort))),
            # Muon learns fastest from scratch, but undoes more of what was pretrained.
            optimiser="adamw" if situation.transfer and not situation.cut else "muon",
            batch_size=batch,
            settle=not situation.small,
            # Sets of photographs are mostly small, and are otherwise learnt by heart.
            smoothing=0.0 if situation.small else 0.1,
        )
        if schedule.optimiser == "muon" and not situation.transfer:
            schedule = filled(schedule, lr=round(4e-3 * pace, 6))
        if not situation.small:
            return filled(schedule, jitter=0.45)
        # A short run cannot overfit, and learns sooner from unshifted images.
        shift = 0 if (schedule.epochs or 0) <= 3 else 2 if situation.colour else 1
        return filled(schedule, jitter=round(shift / situation.size, 3))
