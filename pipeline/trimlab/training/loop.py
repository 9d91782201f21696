"""The training loop that every method uses."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from trimlab.console import progress_bar
from trimlab.data.augment import Batch, View
from trimlab.data.dataset import Data, Split
from trimlab.data.images import SMALL
from trimlab.errors import TrimlabError
from trimlab.networks.network import Network
from trimlab.records import Epoch
from trimlab.training.device import autocast, has_bfloat16
from trimlab.training.head import fit_classifier
from trimlab.training.optimiser import Optimiser
from trimlab.training.schedule import Schedule

# For this share of a run, photographs are shown at this share of their side: under half the cost.
EARLY = 2 / 3
# Sets of photographs are mostly small, and are otherwise learnt by heart.
PHOTO_SMOOTHING = 0.1


class Objective:
    """Cross-entropy on the labels. Subclass it to train towards something else."""

    #: How many different augmentations of each image the epochs cycle through; None for no limit.
    views: int | None = None

    def attached(self, network: Network) -> AbstractContextManager[Iterable[nn.Parameter]]:
        """Holds for the whole training, and gives any parameters that the loss itself learns."""
        return nullcontext(())

    def __call__(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        smoothing = 0.0 if batch.view.data.preprocess.small else PHOTO_SMOOTHING
        return F.cross_entropy(logits, batch.labels, label_smoothing=smoothing)


class Hook:
    def penalty(self) -> torch.Tensor | float:
        return 0.0

    def after_step(self, progress: float) -> None:
        """`progress` runs up to 1 at the last step."""


def train(
    network: Network,
    data: Data,
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    title: str,
    objective: Objective | None = None,
    hooks: Sequence[Hook] = (),
    first_epoch: int = 0,
) -> list[Epoch]:
    """Train in place and keep the last weights. `schedule` has its defaults filled in."""
    assert schedule.epochs is not None and schedule.batch_size
    objective = objective or Objective()
    size = min(schedule.batch_size, len(data.train))
    # Only full batches: a last batch of one image would break batch norm.
    per_epoch = len(data.train) // size
    steps = math.ceil(schedule.epochs * per_epoch)
    pixels, shuffle = data.training_pixels(), np.random.default_rng([seed, first_epoch])
    curve = []
    with _on_device(network, device), objective.attached(network) as extra, progress_bar() as bar:
        if network.fresh_from_pretraining and steps:
            fit_classifier(network, View(data, pixels, schedule.jitter or 0, seed, 0), device)
        dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        optimiser = Optimiser(network.requires_grad_(), extra, schedule, dtype)
        network.fresh_from_pretraining = False
        early_side = _early_side(network)
        precision = autocast(network, device)
        task = bar.add_task(title, total=steps)
        for epoch, first in enumerate(range(0, steps, per_epoch), first_epoch):
            started, loading, total = time.perf_counter(), 0.0, torch.zeros((), device=device)
            number = epoch % objective.views if objective.views else epoch
            view = View(data, pixels, schedule.jitter or 0, seed, number)
            order = shuffle.permutation(len(data.train))[: per_epoch * size].reshape(-1, size)
            order = order[: steps - first]
            network.train()
            for step, positions in enumerate(order, first):
                asked = time.perf_counter()
                side = early_side if step < EARLY * steps else network.preprocess.crop
                images = view.render(positions, side).to(device)
                labels = torch.from_numpy(data.train.labels[positions]).to(device)
                loading += time.perf_counter() - asked
                with precision:
                    logits = network(images)
                loss = objective(logits.float(), Batch(view, positions, images, labels))
                total += loss.detach()
                (loss + sum(hook.penalty() for hook in hooks)).backward()
                optimiser.step((step + 0.5) / steps)
                for hook in hooks:
                    hook.after_step((step + 1) / steps)
                bar.advance(task)
            if not total.isfinite():
                raise TrimlabError(f"Training {title} diverged in epoch {epoch + 1}. Lower its lr.")
            with precision:
                accuracy = float((predict(network, data, data.val) == data.val.labels).mean())
            seconds = time.perf_counter() - started
            curve.append(Epoch(float(total) / len(order), accuracy, seconds, loading))
            bar.update(
                task, description=f"{title}  epoch {epoch + 1}: {accuracy:.1%} on validation"
            )
    return curve


@torch.no_grad()
def predict(network: Network, data: Data, split: Split) -> np.ndarray:
    network.eval()
    device = network.mean.device
    batches = (torch.from_numpy(batch) for batch in data.batches(split, network.preprocess))
    return torch.cat([network(batch.to(device)).argmax(1) for batch in batches]).cpu().numpy()


def _early_side(network: Network) -> int:
    """The usual side for small images, and for networks that take no other."""
    side = network.preprocess.crop
    if network.preprocess.small:
        return side
    trial = network.copy()
    trial.see_at(16 * round(side * EARLY / 16))
    return trial.resolution if trial.resolution >= SMALL and trial.runs() else side


@contextmanager
def _on_device(network: Network, device: torch.device) -> Iterator[None]:
    network.place(device)
    try:
        yield
    finally:
        network.eval().place(torch.device("cpu"), fast=False)
