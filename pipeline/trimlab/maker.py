"""Makes a plan's models: checks their shapes first, then trains, exports and scores each."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import torch

from trimlab.baseline.diagnosis import check_trained
from trimlab.baseline.origin import Baseline
from trimlab.checkpoint import weights
from trimlab.data.dataset import Data
from trimlab.errors import TrainingError, UnsupportedError, gist
from trimlab.measure.scoring import score
from trimlab.networks import zoo
from trimlab.networks.cost import count_macs, count_params
from trimlab.networks.network import Network
from trimlab.plan import Node
from trimlab.records import Log, Model
from trimlab.runtimes.export import to_onnx
from trimlab.runtimes.session import open_session, run_batches
from trimlab.steps import Context, Encoded, Encoding, Step
from trimlab.store import Store
from trimlab.training import ranks
from trimlab.training.device import seconds_a_step, seeded
from trimlab.training.distillation import Teacher
from trimlab.training.schedule import Schedule


class Maker:
    def __init__(
        self, data: Data, baseline: Baseline, schedule: Schedule, store: Store, device: torch.device
    ) -> None:
        self.data, self.baseline, self.schedule = data, baseline, schedule
        self.store, self.device = store, device
        self.factory = baseline.factory(len(data.classes))
        self._shapes: dict[str, Network] = {}
        self._teachers: dict[str, Teacher] = {}

    def shape(self, node: Node) -> Network:
        """The node's network, untrained if need be. Raises UnsupportedError if there is none."""
        if node.key not in self._shapes:
            with seeded(node.seed):
                trained = self.store.has_network(node.key)
                self._shapes[node.key] = self.network(node.key) if trained else self._reshaped(node)
        return self._shapes[node.key]

    def network(self, key: str) -> Network:
        return weights.load(self.store.weights_path(key), self.factory)

    def make(self, node: Node) -> Model:
        """The parent must be finished."""
        self._shapes.clear()
        with self.store.working_on(node.key), seeded(node.seed):
            if not self.store.has_model(node.key):
                self._finish(node, *self._encode(node))
        return self.store.model(node.key)

    def rough_seconds(self, node: Node) -> float:
        """From one timed training step."""
        schedule = node.step if node.parent or self.baseline.trained else self.schedule
        if not isinstance(schedule, Schedule) or not schedule.epochs or not schedule.batch_size:
            return 0.0
        steps = math.ceil(schedule.epochs * len(self.data.train) / schedule.batch_size)
        return steps * seconds_a_step(self.shape(node), schedule.batch_size, self.device)

    def teacher(self, node: Node) -> Teacher:
        if node.key not in self._teachers:
            self._teachers[node.key] = Teacher(self.network(node.key), self.device)
        return self._teachers[node.key]

    def follow(self, node: Node) -> None:
        """Train beside the leading process, which keeps the result or reports the failure."""
        with seeded(node.seed), suppress(TrainingError):
            self._train(node, self._context(node))
            ranks.wait()

    def _reshaped(self, node: Node) -> Network:
        if node.parent is None or node.step is None:
            network = self.baseline.network(self.data.preprocess, self.data.classes)
            if network.blueprint.family not in zoo.OWN and not self.baseline.trained:
                to_onnx(network)  # better to learn now that it cannot be exported
            return network
        parent = self.shape(node.parent)
        if parent.constraint not in node.step.accepts:
            raise UnsupportedError(
                f"it would undo the {parent.constraint} weights of {node.parent.name}; "
                "put it earlier in the recipe"
            )
        network = node.step.reshape(parent.copy())
        try:
            description, tensors = weights.describe(network), weights.tensors_of(network)
            stored = weights.rebuild(description, tensors, self.factory)
            same = torch.allclose(stored.probe(), network.probe(), atol=1e-5, equal_nan=True)
        except RuntimeError as error:
            raise UnsupportedError(f"the changed network does not run: {gist(error)}") from None
        if not same:
            raise UnsupportedError("the changed network would not load back as it was")
        return network

    def _encode(self, node: Node) -> tuple[Network, Encoded, Log]:
        if node.parent and isinstance(node.step, Encoding):
            network, context = self.network(node.parent.key), self._context(node)
            onnx = self.store.onnx_path(node.parent.key).read_bytes()
            with _timed(context.log):
                return network, node.step.encode(network, onnx, context), context.log
        if not self.store.has_network(node.key):
            context = self._context(node)
            self.store.retire_model(node.key)
            with ranks.leading(node.key), _timed(context.log):
                network = self._train(node, context)
            self.store.save_network(node.key, network, context.log)
        network = self.network(node.key)
        images = next(self.data.batches(self.data.val, network.preprocess))[:16]
        return network, Encoded(to_onnx(network, images)), self.store.log(node.key)

    def _train(self, node: Node, context: Context) -> Network:
        if node.parent and isinstance(node.step, Step):
            return node.step.apply(self.network(node.parent.key), context)
        network = self.baseline.network(self.data.preprocess, self.data.classes)
        if not self.baseline.trained:
            return context.train(network, self.schedule)
        check_trained(network, self.data, self.baseline)
        return network

    def _context(self, node: Node) -> Context:
        def teacher(which: str) -> Teacher:
            return self.teacher(node.lineage()[0 if which == "baseline" else -2])

        progress = self.store.progress(node.key)
        return Context(self.data, node.seed, self.device, node.name, teacher, progress=progress)

    def _finish(self, node: Node, network: Network, encoded: Encoded, log: Log) -> None:
        session = open_session(encoded.onnx, torch.get_num_threads())
        predictions, scores = score(
            lambda batch: run_batches(session, [batch]), self.data, network.preprocess
        )
        parent = self.store.model(node.parent.key) if node.parent else None
        # A row's cost is that of its whole chain, less the baseline that all rows share.
        earlier = parent.train_seconds if parent and parent.parent else 0.0
        model = Model(
            name=node.name,
            key=node.key,
            method=node.method,
            parent=parent.name if parent else None,
            encoded=isinstance(node.step, Encoding),
            seed=node.seed,
            network=network.title,
            settings=list(node.settings),
            input=asdict(network.preprocess),
            constraint=network.constraint,
            params=count_params(network),
            macs=count_macs(network),
            size_bytes=len(encoded.onnx),
            packed_bytes=len(encoded.packed) if encoded.packed else None,
            sha256=hashlib.sha256(encoded.onnx).hexdigest(),
            train_seconds=earlier + log.seconds,
            log=log,
            made_from=parent.sha256 if parent else None,
            recipe=list(node.recipe),
            **scores,
        )
        self.store.save_model(model, encoded.onnx, encoded.packed, predictions)


@contextmanager
def _timed(log: Log) -> Iterator[None]:
    started = time.perf_counter()
    yield
    log.seconds += time.perf_counter() - started
