"""What a step is, and what it may ask for while it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from trimlab.data.dataset import Data
from trimlab.networks.network import Network
from trimlab.records import Log
from trimlab.training.distillation import Distillation, Guidance, Teacher
from trimlab.training.loop import Hook, Objective, train
from trimlab.training.schedule import STUDENT_PACE, Schedule, Situation
from trimlab.training.sparsity import KeepZeros


@dataclass(frozen=True)
class Context:
    data: Data
    seed: int
    device: torch.device
    title: str
    #: Gives the "baseline" or the "previous" network, frozen.
    teacher: Callable[[str], Teacher]
    log: Log = field(default_factory=Log)
    #: The folder that keeps finished epochs. A resumed step runs again, and skips those.
    progress: Path | None = None

    def train(self, network: Network, settings: Schedule, hooks: Sequence[Hook] = ()) -> Network:
        objective = Objective(settings.smoothing or 0)
        if isinstance(settings, Guidance) and settings.taught and settings.epochs:
            objective = Distillation(self.teacher(settings.teacher), settings, objective.smoothing)
        train(
            network,
            self.data,
            settings,
            self.log,
            seed=self.seed,
            device=self.device,
            title=self.title,
            objective=objective,
            hooks=[*hooks, *([KeepZeros(network)] if network.constraint == "sparse" else [])],
            progress=self.progress and self.progress / f"{len(self.log.curve)}.safetensors",
        )
        return network


@dataclass(frozen=True)
class Rival:
    """A control: the same step with these settings changed, or another `step` with these alone."""

    what: str
    settings: dict[str, Any]
    step: str | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """A frozen dataclass whose fields are its settings."""

    #: Raise it when the same settings would give another result, so that nothing stale is reused.
    version: ClassVar[int] = 1
    #: The setting that a row's name always shows.
    headline: ClassVar[str | None] = None
    #: The values that the method's stage tries for settings that the user left alone.
    spread: ClassVar[dict[str, Sequence[Any]]] = {}
    #: The constraints on the weights ("sparse", "shared") that the method would not undo.
    accepts: ClassVar[Sequence[str | None]] = (None, "sparse")

    def resolve(self, situation: Situation) -> Self:
        """Fill in the defaults that depend on the data and the baseline."""
        return self

    def unused(self) -> set[str]:
        """The settings that have no effect, given the others."""
        return set()

    def variant(self) -> str:
        """What a row's name must say of a resolved default, such as a pretrained network."""
        return ""

    def in_variant(self) -> set[str]:
        """The settings that `variant` says all of."""
        return set()

    def reshape(self, network: Network) -> Network:
        """Change the shape, in place or not, with no training. Raises UnsupportedError."""
        return network

    def controls(self, before: Network, after: Network, epochs: float) -> list[Rival]:
        """What would show whether the method's idea helps. `before` trained for `epochs`."""
        return []


@dataclass(frozen=True, kw_only=True)
class Step(Method):
    """Turns one network into another. The network that it is given is its own to change."""

    def apply(self, network: Network, context: Context) -> Network:
        return self.reshape(network)


@dataclass(frozen=True, kw_only=True)
class Trained(Step, Guidance, Schedule):
    """A change of shape, then training: on the labels, or with any teacher's loss."""

    #: Default epochs, as a multiple of a baseline's.
    effort: ClassVar[float] = 0.5
    #: The default learning rate, as a multiple of a baseline's.
    pace: ClassVar[float] = 1.0

    #: Forget the weights and train the new shape from the start: the control for any step.
    scratch: bool = False

    def resolve(self, situation: Situation) -> Self:
        if self.scratch:
            return self.suited(
                replace(situation, transfer=False), max(1, self.effort), STUDENT_PACE
            )
        return self.suited(situation, self.effort, self.pace)

    def unused(self) -> set[str]:
        return self.unused_guidance()

    def apply(self, network: Network, context: Context) -> Network:
        return self.recover(self.reshape(network), context)

    def recover(self, network: Network, context: Context, hooks: Sequence[Hook] = ()) -> Network:
        if self.scratch:
            network.reinitialise()
            network.fresh_from_pretraining = False
        return context.train(network, self, hooks)


@dataclass(frozen=True)
class Encoded:
    onnx: bytes
    packed: bytes | None = None


@dataclass(frozen=True, kw_only=True)
class Encoding(Method):
    """Turns a network into a file. It ends a recipe."""

    accepts = (None, "sparse", "shared")

    def encode(self, network: Network, onnx: bytes, context: Context) -> Encoded:
        """`onnx` is the network's float32 file."""
        raise NotImplementedError
