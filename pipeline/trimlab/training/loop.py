"""The training loop that every method uses."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from trimlab.console import progress_bar, say
from trimlab.data.augment import Batch, View, training_pixels
from trimlab.data.dataset import Data, Split
from trimlab.data.images import SMALL
from trimlab.errors import TrainingError
from trimlab.networks.network import Network
from trimlab.records import Epoch, Log
from trimlab.training import ranks, resume
from trimlab.training.device import autocast, has_bfloat16
from trimlab.training.head import fit_classifier
from trimlab.training.optimiser import Optimiser
from trimlab.training.schedule import Schedule

# Early in a run, photographs are shown smaller, for under half the cost.
EARLY_STEPS = 2 / 3
EARLY_SIDE = 2 / 3
# Later, images can be moved and cropped less, to look as they do in use (Touvron et al. 2019).
LATE_JITTER = 1 / 3
# A log file has no progress bar, so it gets a line for an epoch, at most this often.
_LOG_SECONDS = 60


class Objective:
    """Cross-entropy on the labels. Subclass it to train towards something else."""

    #: How many different augmentations of each image the epochs cycle through; None for no limit.
    views: int | None = None

    def __init__(self, smoothing: float) -> None:
        self.smoothing = smoothing

    def attached(self, network: Network) -> AbstractContextManager[Iterable[nn.Parameter]]:
        """Holds for the whole training, and gives any parameters that the loss itself learns."""
        return nullcontext(())

    def __call__(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        return F.cross_entropy(logits, batch.labels, label_smoothing=self.smoothing)


class Hook:
    def penalty(self) -> torch.Tensor | float:
        return 0.0

    def after_step(self, progress: float) -> None:
        """`progress` runs up to 1 at the last step."""

    def state(self) -> list[torch.Tensor]:
        """The tensors that change as it runs. They are overwritten when a run is resumed."""
        return []


def train(
    network: Network,
    data: Data,
    schedule: Schedule,
    log: Log,
    *,
    seed: int,
    device: torch.device,
    title: str,
    objective: Objective,
    hooks: Sequence[Hook] = (),
    progress: Path | None = None,
) -> None:
    """Train in place, keep the last weights, and add the epochs to `log`. `schedule` has its
    defaults filled in. Each epoch is kept at `progress`, and a run goes on from there."""
    assert schedule.epochs is not None and schedule.batch_size
    size = min(schedule.batch_size, len(data.train))
    if size < 2 * ranks.count():
        raise TrainingError(f"A batch of {size} is too small to share. Raise its batch_size.")
    # Only full batches: a last batch of one image would break batch norm.
    per_epoch = len(data.train) // size
    steps, first_epoch = math.ceil(schedule.epochs * per_epoch), len(log.curve)
    pixels, shuffle = training_pixels(data, device), np.random.default_rng([seed, first_epoch])
    with _on_device(network, device), objective.attached(network) as extra, progress_bar() as bar:
        if network.fresh_from_pretraining and steps:
            fit_classifier(network, View(data, pixels, schedule.jitter or 0, seed, 0), device)
        learner = _Learner(network, list(extra), objective, hooks, schedule, device)
        learner_on_all_ranks = _shared(learner)
        early_side = _early_side(network)
        curve = learner.restore(progress) if progress else []
        log.seconds += sum(epoch.seconds for epoch in curve)
        if curve:
            say(f"{title}: going on after epoch {first_epoch + len(curve)}")
        task = bar.add_task(title, total=steps, completed=len(curve) * per_epoch)
        told = time.perf_counter()
        for epoch, first in enumerate(range(0, steps, per_epoch), first_epoch):
            order = shuffle.permutation(len(data.train))[: per_epoch * size].reshape(-1, size)
            if epoch < first_epoch + len(curve):
                continue
            started, loading, total = time.perf_counter(), 0.0, torch.zeros((), device=device)
            number = epoch % objective.views if objective.views else epoch
            gentle = schedule.settle and first >= EARLY_STEPS * steps
            jitter = (schedule.jitter or 0) * (LATE_JITTER if gentle else 1)
            view = View(data, pixels, jitter, seed, number, schedule.erase)
            order = order[: steps - first, ranks.rank() :: ranks.count()]
            network.train()
            for step, positions in enumerate(order, first):
                asked = time.perf_counter()
                side = early_side if step < EARLY_STEPS * steps else network.preprocess.crop
                images = view.render(positions, side).to(device)
                labels = torch.from_numpy(data.train.labels[positions]).to(device)
                loading += time.perf_counter() - asked
                loss, penalised = learner_on_all_ranks(Batch(view, positions, images, labels))
                total += loss
                penalised.backward()
                learner.optimiser.step((step + 0.5) / steps)
                for hook in hooks:
                    hook.after_step((step + 1) / steps)
                bar.advance(task)
            mean_loss = ranks.mean(float(total) / len(order))
            if not math.isfinite(mean_loss):
                raise TrainingError(
                    f"Training {title} diverged in epoch {epoch + 1}. Lower its lr."
                )
            with learner.precision:
                accuracy = float((predict(network, data, data.val) == data.val.labels).mean())
            curve.append(Epoch(mean_loss, accuracy, time.perf_counter() - started, loading))
            if progress and ranks.leads():
                resume.save(progress, learner.state(), curve)
            news = f"{title}  epoch {epoch + 1}: {accuracy:.1%} on validation"
            bar.update(task, description=news)
            if bar.disable and time.perf_counter() - told >= _LOG_SECONDS:
                say(news)
                told = time.perf_counter()
    log.curve += curve


def predict(network: Network, data: Data, split: Split) -> np.ndarray:
    return logits_on(network, data, split).argmax(1)


@torch.no_grad()
def logits_on(network: Network, data: Data, split: Split) -> np.ndarray:
    network.eval()
    device = network.mean.device
    batches = (torch.from_numpy(batch) for batch in data.batches(split, network.preprocess))
    return torch.cat([network(batch.to(device)) for batch in batches]).float().cpu().numpy()


class _Learner(nn.Module):
    """All that a training changes. The loss is part of it, so that its gradients are shared too."""

    def __init__(
        self,
        network: Network,
        extra: list[nn.Parameter],
        objective: Objective,
        hooks: Sequence[Hook],
        schedule: Schedule,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.network, self.extra = network, nn.ParameterList(extra)
        self.objective, self.hooks, self.device = objective, hooks, device
        dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self.optimiser = Optimiser(network.requires_grad_(), extra, schedule, dtype)
        network.fresh_from_pretraining = False
        self.precision = autocast(network, device)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss to report, and the one to minimise."""
        with self.precision:
            logits = self.network(batch.images)
        loss = self.objective(logits.float(), batch)
        return loss.detach(), loss + sum(hook.penalty() for hook in self.hooks)

    def state(self) -> resume.State:
        tensors = [*self.optimiser.state(), *(t for hook in self.hooks for t in hook.state())]
        state = self.state_dict() | {str(number): t for number, t in enumerate(tensors)}
        state["random"] = torch.get_rng_state()
        if self.device.type == "cuda":
            state["random_cuda"] = torch.cuda.get_rng_state(self.device)
        return state

    def restore(self, path: Path) -> list[Epoch]:
        state = self.state()
        curve = resume.restore(path, state)
        torch.set_rng_state(state["random"])
        if "random_cuda" in state:
            torch.cuda.set_rng_state(state["random_cuda"], self.device)
        return curve


def _shared(learner: _Learner) -> nn.Module:
    if ranks.count() == 1:
        return learner
    # Auxiliary heads and the like take no part in the loss.
    return nn.parallel.DistributedDataParallel(learner, find_unused_parameters=True)


def _early_side(network: Network) -> int:
    """The usual side for small images, and for networks that take no other."""
    side = network.preprocess.crop
    if network.preprocess.small:
        return side
    trial = network.copy()
    trial.see_at(16 * round(side * EARLY_SIDE / 16))
    return trial.resolution if trial.resolution >= SMALL and trial.runs() else side


@contextmanager
def _on_device(network: Network, device: torch.device) -> Iterator[None]:
    network.place(device)
    try:
        yield
    finally:
        network.eval().place(torch.device("cpu"), fast=False)
