"""The artifacts folder: finished work, found again by the hash of what made it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, ReadWriteLock, Timeout

from trimlab import records
from trimlab.checkpoint import weights
from trimlab.console import say
from trimlab.files import digest, staged
from trimlab.networks.network import Network
from trimlab.records import Log, Model, Sitting


@dataclass(frozen=True)
class _Member:
    key: str
    parent: str | None


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    # Weights are kept as soon as they are trained, so that a failed export costs no training.

    def weights_path(self, key: str) -> Path:
        return self.root / "networks" / key / "weights.safetensors"

    def has_network(self, key: str) -> bool:
        return self.weights_path(key).parent.exists()

    def save_network(self, key: str, network: Network, log: Log) -> None:
        with staged(self.weights_path(key).parent) as folder:
            records.write(folder / "log.json", log)
            weights.save(network, folder / "weights.safetensors")

    def log(self, key: str) -> Log:
        return records.read(self.weights_path(key).with_name("log.json"), Log)

    def onnx_path(self, key: str) -> Path:
        return self.root / "models" / key / "model.onnx"

    def packed_path(self, key: str) -> Path:
        return self.onnx_path(key).with_suffix(".trim")

    def has_model(self, key: str) -> bool:
        return self.onnx_path(key).parent.exists()

    def save_model(
        self, model: Model, onnx: bytes, packed: bytes | None, predictions: dict[str, np.ndarray]
    ) -> None:
        with staged(self.onnx_path(model.key).parent) as folder:
            records.write(folder / "model.json", model)
            (folder / "model.onnx").write_bytes(onnx)
            if packed is not None:
                (folder / "model.trim").write_bytes(packed)
            np.savez(folder / "predictions.npz", allow_pickle=False, **predictions)

    def model(self, key: str) -> Model:
        return records.read(self.onnx_path(key).with_suffix(".json"), Model)

    def predictions(self, key: str) -> dict[str, np.ndarray]:
        with np.load(self.onnx_path(key).with_name("predictions.npz")) as file:
            return dict(file)

    def enrol(self, study: str, key: str, parent: str | None) -> None:
        """Add a finished model to a study. It takes the place of any older one of its name."""
        name = digest(self.model(key).name)
        records.write(self.root / "studies" / study / f"{name}.json", _Member(key, parent))

    def finished(self, study: str) -> list[Model]:
        """The study's models, without those that were made from a model since replaced."""
        paths = (self.root / "studies" / study).glob("[!.]*.json")
        members = [records.read(path, _Member) for path in paths]
        parents = {m.key: m.parent for m in members if self.has_model(m.key)}

        def rooted(key: str | None) -> bool:
            return key is None or (key in parents and rooted(parents[key]))

        return [self.model(key) for key in parents if rooted(key)]

    def has_studies(self) -> bool:
        return (self.root / "studies").exists()

    def sitting(self, key: str) -> Sitting | None:
        path = self.root / "sittings" / f"{key}.json"
        return records.read(path, Sitting) if path.exists() else None

    def save_sitting(self, key: str, sitting: Sitting) -> None:
        records.write(self.root / "sittings" / f"{key}.json", sitting)

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        """One process makes a model, and any number may be making others."""
        with FileLock(self._lock_path(f"{key}.lock")), self._quiet().read_lock():
            yield

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Waits until nothing trains in this folder, and holds new training back."""
        with ExitStack() as held:
            try:
                held.enter_context(self._quiet().write_lock(timeout=1))
            except Timeout:
                say(f"Waiting to time the models until the other run in {self.root} pauses.")
                held.enter_context(self._quiet().write_lock())
            yield

    def _quiet(self) -> ReadWriteLock:
        return ReadWriteLock(self._lock_path("quiet.db"))

    def _lock_path(self, name: str) -> Path:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return self.root / "locks" / name
