"""The search's hands: timing a shape untrained, training it briefly, and making it a row."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from trimlab import plan
from trimlab.accuracy import image_weights
from trimlab.console import warn
from trimlab.errors import TrimlabError, UnsupportedError
from trimlab.job import Job
from trimlab.measure.latency import time_roughly
from trimlab.networks.cost import count_macs, layer_costs
from trimlab.networks.network import Network
from trimlab.plan import Node
from trimlab.runtimes.export import to_draft
from trimlab.runtimes.quantise import calibrated
from trimlab.search.ledger import Candidate, Cost, Shape, Trial
from trimlab.steps import Context, Trained
from trimlab.training.device import seconds_a_step, seeded
from trimlab.training.loop import logits_on

_FEWEST_STEPS = 50
_TEMPERATURES = 2 ** torch.linspace(-2, 2, 33)


class Workshop:
    def __init__(self, job: Job) -> None:
        self.job, self.data = job, job.data
        self.baseline = job.maker.network(job.root.key)
        self.teacher = job.maker.teacher(job.root)
        # Plain layers get through several times the MACs of depthwise ones in the same time.
        self.most_macs = max(4 * count_macs(self.baseline), 2_000_000)
        #: The baseline's latency when it was last timed.
        self.baseline_ms = math.nan
        self._unobtainable: set[object] = set()

    def draft(self, shapes: Iterable[Shape]) -> list[Candidate]:
        """Time the shapes that can be built, in float32 and int8."""
        drafts = []
        paths: list[Path] = []
        with TemporaryDirectory() as scratch:
            for shape in shapes:
                with suppress(Exception):  # a user's network can break in any way when cut
                    network = self._network(shape)
                    if (features := _features(network, shape))[0] > math.log(self.most_macs):
                        continue
                    files = _files(network)
                    drafts.append((shape, features, len(files)))
                    for content in files:
                        paths.append(Path(scratch) / f"{len(paths)}.onnx")
                        paths[-1].write_bytes(content)
            costs = iter(self._costs_or_none(paths) if paths else [])
        candidates = []
        for shape, features, count in drafts:
            plain, int8 = next(costs), next(costs) if count == 2 else None
            if plain:
                candidates.append(Candidate(shape, features, plain, int8))
        return candidates

    def _costs_or_none(self, paths: Sequence[Path]) -> Sequence[Cost | None]:
        """None for a file that the runtime cannot take. It must not cost the others their turn."""
        try:
            return self.costs(paths)
        except TrimlabError:
            return [self._costs_or_none([path])[0] for path in paths] if paths[1:] else [None]

    def costs(self, paths: Sequence[Path]) -> list[Cost]:
        store = self.job.store
        with store.alone():
            files = [store.onnx_path(self.job.root.key), *paths]
            self.baseline_ms, *times = time_roughly(files, self.job.settings.measure)
        pairs = zip(times, paths, strict=True)
        return [Cost(ms / self.baseline_ms, path.stat().st_size) for ms, path in pairs]

    def step(self, shape: Shape, **training: Any) -> Trained:
        step = self.nodes([{shape.step: shape.settings | training}])[0].step
        assert isinstance(step, Trained)
        return step

    def nodes(self, recipe: Sequence[Any]) -> list[Node]:
        return plan.grow(self.job.root, plan.exactly(recipe), self.job.situation).lineage()[1:]

    def epochs_within(self, shape: Shape, seconds: float) -> float:
        batch = self.step(shape).batch_size or 2
        steps = seconds / seconds_a_step(self._network(shape), batch, self.job.maker.device)
        return round(max(steps, _FEWEST_STEPS) * batch / len(self.data.train), 3)

    def default_seconds(self, candidate: Candidate) -> float:
        """For its step's default epochs, and the teacher's answers that are still to come."""
        assert candidate.trial
        step, teacher = self.step(candidate.shape), self.teacher
        views = max(0, step.views - teacher.views) if step.taught else 0
        waiting = views * teacher.seconds / max(1, teacher.views)
        return (step.epochs or 0) * candidate.trial.epoch_seconds + waiting

    def trial(self, shape: Shape, epochs: float) -> Trial:
        # With a long run's augmentation, whose teacher's outputs it then shares.
        step = replace(self.step(shape), epochs=epochs, views=max(2, self.teacher.views))
        seed, device = self.job.root.seed, self.job.maker.device
        context = Context(self.data, seed, device, "Trial", lambda _: self.teacher)
        with self.job.store.working_on(f"trial-{self.job.root.key}"), seeded(context.seed):
            network = step.reshape(self.baseline.copy())
            waited = self.teacher.seconds
            step.recover(network, context)
            seconds = sum(e.seconds for e in context.log.curve) - (self.teacher.seconds - waited)
            logits = torch.from_numpy(logits_on(network, self.data, self.data.val))
        labels = torch.from_numpy(self.data.val.labels)
        weights = torch.from_numpy(
            image_weights(self.data.val.labels, self.job.settings.budget.metric)
        )
        # At its best temperature, since how sure a network is depends on its loss.
        losses = [F.cross_entropy(logits * t, labels, reduction="none") for t in _TEMPERATURES]
        loss = min(float(weights @ each.double()) for each in losses)
        return Trial(loss, float(weights @ (logits.argmax(1) != labels).double()), seconds / epochs)

    def _network(self, shape: Shape) -> Network:
        student = shape.settings.get("student")
        if student in self._unobtainable:
            raise UnsupportedError
        with seeded(self.job.root.seed):
            try:
                return self.step(shape).reshape(self.baseline.copy())
            except UnsupportedError as error:
                if student:  # each download may take long to fail
                    self._unobtainable.add(student)
                    warn(f"The search goes on without a student: {error}.")
                raise


def _files(network: Network) -> list[bytes]:
    plain = to_draft(network)
    try:
        with calibrated(plain, [network.example(2).numpy()]) as quantiser:
            return [plain, quantiser.write(quantiser.layers)]
    except Exception:  # the quantiser's errors share no base class
        return [plain]


def _features(network: Network, shape: Shape) -> list[float]:
    """What accuracy is likely to follow. It begins with the logarithms of the MACs, the
    parameters and the layers."""
    costs = layer_costs(network)
    outputs = [[int(side) for side in cost.output.split("×")] for cost in costs]
    maps = [output for output in outputs if len(output) == 3] or [[1, 1, 1]]
    sizes = [
        *(sum(cost.macs for cost in costs), sum(cost.params for cost in costs), len(costs)),
        *(sum(map(math.prod, outputs)), min(map(math.prod, maps)), network.resolution),
        *(maps[0][0], maps[0][1], maps[-1][0], maps[-1][1], costs[0].macs, costs[-1].params),
    ]
    kinds = [cost.kind.split()[0] for cost in costs]
    flags = [
        kinds.count("depthwise") / len(kinds),
        kinds.count("linear") > 1,
        "loss" in shape.settings,
    ]
    return [*np.log(sizes).tolist(), *map(float, flags)]
