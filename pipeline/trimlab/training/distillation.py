"""Learning from a teacher: Hinton's loss, the decoupled loss, and feature mimicry."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn

from trimlab.data.augment import Batch
from trimlab.networks.network import Call, Network, watching
from trimlab.options import Count, NonNegative, Positive
from trimlab.training.device import autocast
from trimlab.training.loop import Objective

Loss = Literal["labels", "hinton", "decoupled"]


@dataclass(frozen=True, kw_only=True)
class Guidance:
    loss: Loss = "labels"
    teacher: Literal["baseline", "previous"] = "baseline"
    temperature: Positive = 4.0
    #: The teacher's share of the loss; the labels get the rest.
    alpha: Annotated[float, Field(ge=0, le=1)] = 0.9
    #: The decoupled loss's weight on the classes that are not the label.
    beta: NonNegative = 2.0
    mimic: NonNegative = 0.0
    mimic_at: Literal["embedding", "maps"] = "embedding"
    views: Count = 4

    @property
    def taught(self) -> bool:
        return self.loss != "labels" or self.mimic > 0

    def unused_guidance(self) -> set[str]:
        needs = {
            "teacher": self.taught,
            "temperature": self.loss != "labels",
            "alpha": self.loss != "labels",
            "beta": self.loss == "decoupled",
            "mimic_at": self.mimic > 0,
            "views": self.loss != "labels" and not self.mimic,
        }
        return {key for key, needed in needs.items() if not needed}


class Teacher:
    """A frozen network that answers for the very picture the student sees, at its own size."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network = network.copy().eval().requires_grad_(False).place(device)
        self.device, self.precision = device, autocast(network, device)
        self._kept: dict[tuple, np.ndarray] = {}
        #: Spent on the kept outputs so far.
        self.seconds = 0.0

    @property
    def views(self) -> int:
        """How many of a run's first views it has answered for, at some jitter."""
        return len({key[-1] for key in self._kept})

    @torch.no_grad()
    def run(self, batch: Batch) -> torch.Tensor:
        images, size = batch.images, self.network.preprocess.crop
        if images.shape[-1] != size:
            images = batch.view.render(batch.positions, size).to(self.device)
        with self.precision:
            return self.network(images).float()

    def recall(self, batch: Batch) -> torch.Tensor:
        """Logits for a view are computed once, and shared by all the students of this teacher."""
        view = batch.view
        if view.key not in self._kept:
            started = time.perf_counter()
            # In fixed batches, so that the answer does not depend on who asked first.
            everything = torch.arange(len(view.data.train)).split(64)
            size = self.network.preprocess.crop
            parts = (
                Batch(view, at.numpy(), view.render(at.numpy(), size).to(self.device), at)
                for at in everything
            )
            # Mapped from a file, so that memory does not grow with images times classes.
            with TemporaryFile() as file:
                file.writelines(self.run(part).cpu().numpy().tobytes() for part in parts)
                file.flush()
                logits = np.memmap(file, np.float32, "r")
            self._kept[view.key] = np.asarray(logits).reshape(len(view.data.train), -1)
            self.seconds += time.perf_counter() - started
        return torch.from_numpy(self._kept[view.key][batch.positions]).to(self.device)


class Distillation(Objective):
    def __init__(self, teacher: Teacher, guidance: Guidance, smoothing: float) -> None:
        super().__init__(smoothing)
        self.teacher, self.guidance = teacher, guidance
        # Features are too large to keep, so mimicry runs the teacher on every batch.
        self.views = None if guidance.mimic else guidance.views
        self.features: dict[str, torch.Tensor] = {}

    @contextmanager
    def attached(self, network: Network) -> Iterator[Iterable[nn.Parameter]]:
        if not self.guidance.mimic:
            yield ()
            return
        ours, theirs = _matching_layers(network, self.teacher.network, self.guidance.mimic_at)
        widths = [call.layer.weight.shape[1] * _groups(call) for call in (ours, theirs)]
        self.regressor = nn.Conv2d(widths[0], widths[1], 1).to(self.teacher.device)

        def keep(layer: nn.Module, inputs: tuple, _: object) -> None:
            self.features["student" if layer is ours.layer else "teacher"] = _as_map(
                layer, inputs[0]
            )

        with watching([ours.layer, theirs.layer], keep):
            yield self.regressor.parameters()

    def __call__(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        guidance = self.guidance
        target = self.teacher.run(batch) if guidance.mimic else self.teacher.recall(batch)
        loss = super().__call__(logits, batch)
        if guidance.loss == "hinton":
            loss = loss.lerp(hinton(logits, target, guidance.temperature), guidance.alpha)
        elif guidance.loss == "decoupled":
            soft = decoupled(logits, target, batch.labels, guidance.temperature, guidance.beta)
            loss = loss.lerp(soft, guidance.alpha)
        return loss + guidance.mimic * self._mimicry() if guidance.mimic else loss

    def _mimicry(self) -> torch.Tensor:
        ours, theirs = self.features["student"], self.features["teacher"]
        size = 1 if self.guidance.mimic_at == "embedding" else min(ours.shape[-1], theirs.shape[-1])
        ours, theirs = (F.adaptive_avg_pool2d(maps, size) for maps in (ours, theirs))
        # Relative to the features' own scale, so that one weight suits every teacher.
        return F.mse_loss(self.regressor(ours), theirs) / theirs.square().mean().clamp_min(1e-8)


def hinton(logits: torch.Tensor, target: torch.Tensor, temperature: float) -> torch.Tensor:
    """Hinton et al. 2015: the divergence summed over classes, times T²."""
    ours, theirs = (F.log_softmax(values / temperature, 1) for values in (logits, target))
    return temperature**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def decoupled(
    logits: torch.Tensor,
    target: torch.Tensor,
    labels: torch.Tensor,
    temperature: float,
    beta: float,
) -> torch.Tensor:
    """Zhao et al. 2022: the label against the rest, plus `beta` times the rest among themselves."""
    others = ~F.one_hot(labels, logits.shape[1]).bool()

    def parts(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rest = values[others].view(len(values), -1)
        pooled = temperature * (rest / temperature).logsumexp(1)
        return torch.stack([values[~others], pooled], 1), rest

    (our_pair, our_rest), (their_pair, their_rest) = parts(logits), parts(target)
    return hinton(our_pair, their_pair, temperature) + beta * hinton(
        our_rest, their_rest, temperature
    )


def _matching_layers(student: Network, teacher: Network, where: str) -> tuple[Call, Call]:
    """The layers whose inputs are compared: the classifiers (MobileID), or the student's middle
    layer and the teacher's layer at the same relative depth (FitNets)."""
    ours, theirs = (network.calls(nn.Conv2d, nn.Linear) for network in (student, teacher))
    if where == "embedding":
        return ours[-1], theirs[-1]
    # Squeeze-and-excite layers see a single pixel.
    ours, theirs = (
        [call for call in calls if len(call.input_shape) > 2 and call.input_shape[2] > 1] or calls
        for calls in (ours, theirs)
    )
    return ours[len(ours) // 2], theirs[len(theirs) // 2]


def _groups(call: Call) -> int:
    return getattr(call.layer, "groups", 1)


def _as_map(layer: nn.Module, features: torch.Tensor) -> torch.Tensor:
    """NCHW. A linear layer's input has its channels last, and its tokens are averaged."""
    if isinstance(layer, nn.Linear):
        features = features.reshape(len(features), -1, features.shape[-1]).mean(1)[..., None, None]
    return features.float()
