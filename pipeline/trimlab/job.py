"""One stage with one set of settings: what it needs, whether that can work, and making it."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from trimlab import plan
from trimlab.baseline.origin import Baseline
from trimlab.console import say, warn
from trimlab.data.dataset import Data
from trimlab.errors import TrimlabError, UnsupportedError, gist
from trimlab.files import digest
from trimlab.maker import Maker
from trimlab.plan import Node
from trimlab.records import Control, Study
from trimlab.settings import Settings
from trimlab.store import Store
from trimlab.training import ranks
from trimlab.training.device import choose_device
from trimlab.training.schedule import Situation

#: Raise it when the training loop or the export changes what the same settings give.
ENGINE_VERSION = 2


class Job:
    def __init__(
        self,
        settings: Settings,
        chains: list[plan.Chain],
        baseline: Baseline,
        data: Data,
        overrides: list[str] | None = None,
    ):
        self.settings, self.chains, self.data = settings, chains, data
        self.store = Store(settings.paths.artifacts.expanduser())
        preprocess = data.preprocess
        self.situation = Situation(
            size=preprocess.crop,
            small=preprocess.small,
            colour=data.cache.survey.channels == 3,
            images=len(data.train),
            transfer=baseline.pretrained or baseline.trained,
            # A network that was trained on photographs almost surely began pretrained.
            pretrained=baseline.pretrained
            or (baseline.trained and not preprocess.small and baseline.settings.pretrained is None),
        )
        schedule = settings.train.suited(self.situation)
        training = {} if baseline.trained else asdict(schedule)
        identity = digest(
            ENGINE_VERSION, data.fingerprint, baseline.identity(len(data.classes)), training
        )
        title = "-".join(_slug(part) for part in (data.name, baseline.name or baseline.family))
        self.study = Study(
            identity, f"{title}-{identity[:6]}", data.summary(), list(data.classes), overrides
        )
        described = {"step": "baseline", "model": baseline.describe(), **training}
        self.root = Node(
            digest(identity, settings.seed), ("baseline",), settings.seed, (described,)
        )
        self.maker = Maker(data, baseline, schedule, self.store, choose_device(settings.device))
        self.nodes: list[Node] = []
        self.skipped: dict[str, str] = {}
        self.failed: dict[str, str] = {}
        self._controls: dict[str, list[Control]] = defaultdict(list)

    def check(self) -> None:
        """Work out the models, and refuse what cannot work, with no training."""
        self.nodes = [self.root]
        if not self.store.has_model(self.root.key):
            try:
                self.maker.shape(self.root)
            except UnsupportedError as error:
                raise TrimlabError(f"The baseline cannot be made: {error}.") from None
        for chain in self.chains:
            self._add(chain)
        if self.skipped and len(self.nodes) == 1:
            raise TrimlabError("None of the stage's models can be made from this network.")
        if self.settings.controls:
            self._add_controls()

    def make(self, nodes: Sequence[Node]) -> None:
        """Make what is missing. A failure stops only what depends on it."""
        for node in nodes:
            if any(ancestor.name in self.failed for ancestor in node.lineage()):
                continue
            try:
                if node.parent:
                    self.store.retire_if_stale(node.key, node.parent.key)
                if not self.store.has_model(node.key):
                    model = self.maker.make(node)
                    say(
                        f"{node.name}: {model.val_accuracy:.2%} on validation images, "
                        f"in {model.log.seconds:.0f} s"
                    )
                self.store.enrol(self.study, node.key, node.parent.key if node.parent else None)
                for control in self._controls[node.key]:
                    self.store.add_control(self.study.id, control)
            except ranks.OutOfStepError as error:
                raise TrimlabError(f"{node.name} failed, which ends torchrun: {error}") from None
            except Exception as error:  # out of memory, say, or a fault in a user's step
                _stop_if_disk_is_full(error)
                self.failed[node.name] = _cause(error)
                warn(f"{node.name} failed: {self.failed[node.name]}.")

    def lacks(self, node: Node) -> bool:
        """Whether `make` would have to make it, or something that it starts from."""
        return not all(
            self.store.has_model(n.key)
            and self.store.follows(n.key, n.parent.key if n.parent else None)
            for n in node.lineage()
        )

    def _add(self, chain: plan.Chain) -> Node:
        last = plan.grow(self.root, chain, self.situation)
        known = {node.key for node in self.nodes}
        new = [n for n in last.lineage() if n.key not in known]
        if (refusal := self._refusal(new)) is None:
            self.nodes += new
        elif not chain.optional:
            raise TrimlabError(f"{refusal[0]} cannot be made: {refusal[1]}.")
        elif refusal[0] not in self.skipped:
            self.skipped[refusal[0]] = refusal[1]
            warn(f"Skipping {refusal[0]}: {refusal[1]}.")
        return last

    def _add_controls(self) -> None:
        before = self.maker.shape(self.root)
        for node in [node for node in self.nodes if node.parent is self.root]:
            assert node.step
            ((name, own),) = node.recipe[0].items()
            epochs = self.maker.schedule.epochs or 0
            for rival in node.step.controls(before, self.maker.shape(node), epochs):
                entry = {rival.step: rival.settings} if rival.step else {name: own | rival.settings}
                control = self._add(replace(plan.exactly([entry]), optional=True))
                self._controls[control.key].append(Control(node.name, control.name, rival.what))

    def _refusal(self, nodes: list[Node]) -> tuple[str, str] | None:
        for node in nodes:
            try:
                if not self.store.has_model(node.key):
                    self.maker.shape(node)
            except UnsupportedError as error:
                return node.name, _cause(error)
            except TrimlabError:  # not the network's fault, but a wrong setting
                raise
            except Exception as error:  # a library may fail on a network in any way
                return node.name, _cause(error)
        return None


def _stop_if_disk_is_full(error: Exception) -> None:
    """That is no fault of the model's, and the next would only train to meet it too."""
    # By the words, as safetensors wraps the system's error in a kind of its own.
    for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        if reason in str(error):
            raise TrimlabError(f"{reason}. Make room, and the same command goes on.") from None


def _cause(error: Exception) -> str:
    ours = isinstance(error, TrimlabError)
    return (str(error) if ours else f"{type(error).__name__}: {gist(error)}").removesuffix(".")


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "_", text)[:40].strip("._") or "images"
