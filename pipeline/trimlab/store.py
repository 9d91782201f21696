"""The artifacts folder: finished work, found again by the hash of what made it."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import BaseFileLock, FileLock, ReadWriteLock, Timeout

from trimlab import records
from trimlab.checkpoint import weights
from trimlab.console import say, warn
from trimlab.errors import DamagedError, TrimlabError
from trimlab.files import PARTIAL, digest, file_digest, remove_own, staged
from trimlab.networks.network import Network
from trimlab.records import Control, Log, Model, Sitting, Study

SEAL = "checksums.json"
NETWORK_FILES = ("log.json", "weights.safetensors", SEAL)
MODEL_FILES = ("model.json", "model.onnx", "model.trim", "predictions.npz", SEAL)
PROGRESS_FILES = ("[0-9]*.safetensors", PARTIAL)

T = TypeVar("T")


@dataclass(frozen=True)
class _Seal:
    sha256: dict[str, str]


@dataclass(frozen=True)
class Member:
    key: str
    parent: str | None


class Store:
    """Nothing in it names its own place, so it can be moved."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._whole: set[Path] = set()
        self._named_as_damaged: set[Path] = set()

    # Weights are kept as soon as they are trained, so that a failed export costs no training.

    def weights_path(self, key: str) -> Path:
        return self.root / "networks" / key / "weights.safetensors"

    def has_network(self, key: str) -> bool:
        return self._is_whole(self.weights_path(key).with_name("log.json"), Log)

    def save_network(self, key: str, network: Network, log: Log) -> None:
        with self._sealing(key, self.weights_path(key).parent) as folder:
            records.write(folder / "log.json", log)
            weights.save(network, folder / "weights.safetensors")

    def log(self, key: str) -> Log:
        return records.read(self.weights_path(key).with_name("log.json"), Log)

    def progress(self, key: str) -> Path:
        """The folder for a model that is being made."""
        return self.root / "unfinished" / key

    def onnx_path(self, key: str) -> Path:
        return self.root / "models" / key / "model.onnx"

    def packed_path(self, key: str) -> Path:
        return self.onnx_path(key).with_suffix(".trim")

    def has_model(self, key: str) -> bool:
        whole = self._is_whole(self.onnx_path(key).with_suffix(".json"), Model)
        return whole and (self.model(key).encoded or self.has_network(key))

    def save_model(
        self, model: Model, onnx: bytes, packed: bytes | None, predictions: dict[str, np.ndarray]
    ) -> None:
        with self._sealing(model.key, self.onnx_path(model.key).parent) as folder:
            records.write(folder / "model.json", model)
            (folder / "model.onnx").write_bytes(onnx)
            if packed is not None:
                (folder / "model.trim").write_bytes(packed)
            np.savez(folder / "predictions.npz", allow_pickle=False, **predictions)

    def retire_model(self, key: str) -> None:
        """Before its network is trained again, which may give other weights on another device."""
        self._set_aside(self.onnx_path(key).parent)

    def retire_if_stale(self, key: str, parent: str) -> None:
        if self.has_model(key) and not self.follows(key, parent):
            with self.lock(key):
                if self.has_model(key) and not self.follows(key, parent):
                    self._set_aside(self.weights_path(key).parent)
                    self.retire_model(key)

    def follows(self, key: str, parent: str | None) -> bool:
        """Whether it was made from the parent's present file."""
        return parent is None or self.model(key).made_from == self.model(parent).sha256

    def model(self, key: str) -> Model:
        return records.read(self.onnx_path(key).with_suffix(".json"), Model)

    def predictions(self, key: str) -> dict[str, np.ndarray]:
        with np.load(self.onnx_path(key).with_name("predictions.npz")) as file:
            return dict(file)

    def enrol(self, study: Study, key: str, parent: str | None) -> None:
        """Add a finished model to a study. It takes the place of any older one of its name."""
        self.keep(self.study_folder(study.id) / "study.json", study)
        self.keep(self.member_path(study.id, self.model(key).name), Member(key, parent))

    def add_control(self, study: str, control: Control) -> None:
        name = digest(control.row, control.what)
        self.keep(self.study_folder(study) / "controls" / f"{name}.json", control)

    def controls(self, study: str) -> list[Control]:
        return self.recall_all(self.study_folder(study) / "controls", Control)

    def members(self, study: str) -> list[Member]:
        return self.recall_all(self.study_folder(study) / "rows", Member)

    def finished(self, study: str) -> list[Model]:
        """The study's models, without those that were made from a model since replaced."""
        parents = {m.key: m.parent for m in self.members(study) if self.has_model(m.key)}

        def rooted(key: str | None) -> bool:
            return key is None or (
                key in parents and rooted(parents[key]) and self.follows(key, parents[key])
            )

        return [self.model(key) for key in parents if rooted(key)]

    def studies(self) -> list[Study]:
        paths = sorted(self.root.glob("studies/*/study.json"))
        return [study for path in paths if (study := self.recall(path, Study))]

    def study_folder(self, study: str) -> Path:
        return self.root / "studies" / study

    def member_path(self, study: str, name: str) -> Path:
        return self.study_folder(study) / "rows" / f"{digest(name)}.json"

    def sitting(self, key: str) -> Sitting | None:
        return self.recall(self.root / "sittings" / f"{key}.json", Sitting)

    def save_sitting(self, key: str, sitting: Sitting) -> None:
        self.keep(self.root / "sittings" / f"{key}.json", sitting)

    def recall(self, path: Path, kind: type[T]) -> T | None:
        """A record that can be made again, should it be missing or damaged."""
        try:
            return records.read(path, kind) if path.exists() else None
        except DamagedError:
            self._name_as_damaged(path)
            return None

    def recall_all(self, folder: Path, kind: type[T]) -> list[T]:
        paths = sorted(folder.glob("[!.]*.json"))
        return [record for path in paths if (record := self.recall(path, kind))]

    def keep(self, path: Path, record: object) -> None:
        if self.recall(path, type(record)) != record:  # which refuses a newer format
            records.write(path, record)

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        """One process makes a model, and any number may be making others."""
        with self.lock(key), self._quiet().read_lock():
            yield

    def lock(self, name: str) -> BaseFileLock:
        """The system releases the lock of a process that dies."""
        return FileLock(self._lock_path(f"{name}.lock"))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Waits until nothing trains in this folder, and holds new training back."""
        with ExitStack() as held:
            try:
                held.enter_context(self._quiet().write_lock(timeout=1))
            except Timeout:
                say(f"Waiting until the other run in {self.root} pauses.")
                held.enter_context(self._quiet().write_lock())
            yield

    def _is_whole(self, record: Path, kind: type) -> bool:
        folder = record.parent
        if not folder.exists() or folder in self._whole:
            return folder.exists()
        try:
            # The records come first, so that a newer format is not taken for damage.
            suspect = record
            records.read(record, kind)
            suspect = folder / SEAL
            for name, sha256 in records.read(suspect, _Seal).sha256.items():
                suspect = folder / name
                if file_digest(suspect) != sha256:
                    raise DamagedError
        except (DamagedError, FileNotFoundError):
            self._name_as_damaged(suspect)
            return False
        self._whole.add(folder)
        return True

    @contextmanager
    def _sealing(self, key: str, target: Path) -> Iterator[Path]:
        """Yields a folder to fill, which then appears whole at `target`. Needs the key's lock."""
        scratch = self.progress(key)
        for left_over in scratch.glob(PARTIAL):
            remove_own(left_over, (*NETWORK_FILES, *MODEL_FILES, PARTIAL))
        with staged(target, scratch) as folder:
            yield folder
            seal = _Seal({path.name: file_digest(path) for path in sorted(folder.iterdir())})
            records.write(folder / SEAL, seal)
            self._set_aside(target)
        remove_own(scratch, PROGRESS_FILES)

    def _set_aside(self, folder: Path) -> None:
        if folder.exists():
            self._whole.discard(folder)
            (self.root / "damaged").mkdir(exist_ok=True)
            folder.rename(self.root / "damaged" / f"{folder.name}-{uuid.uuid4().hex[:8]}")

    def _name_as_damaged(self, path: Path) -> None:
        if path not in self._named_as_damaged:
            self._named_as_damaged.add(path)
            warn(f"{path} is damaged. It is made again by the command that made it.")

    def _quiet(self) -> ReadWriteLock:
        path = self._lock_path("quiet.db")
        if path.exists() and path.stat().st_size:  # SQLite only locks it, and writes nothing
            raise TrimlabError(f"{path} is damaged. Delete it while nothing runs.")
        return ReadWriteLock(path)

    def _lock_path(self, name: str) -> Path:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return self.root / "locks" / name
