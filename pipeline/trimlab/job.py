"""One stage with one set of settings: what it needs, whether that can work, and making it."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from trimlab import plan
from trimlab.console import say, warn
from trimlab.data.cache import ImageCache
from trimlab.data.dataset import Data, DataSettings, list_images, prepare
from trimlab.data.pictures import Listing
from trimlab.errors import TrimlabError, UnsupportedError, gist
from trimlab.files import digest, write_text
from trimlab.maker import Maker
from trimlab.plan import Node
from trimlab.records import Control, Study
from trimlab.settings import Settings
from trimlab.steps.origin import Baseline
from trimlab.store import Store
from trimlab.training import ranks
from trimlab.training.device import choose_device, seeded
from trimlab.training.head import has_no_upright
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
                self.failed[node.name] = _cause(error)
                warn(f"{node.name} failed: {self.failed[node.name]}.")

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


def load_data(
    settings: Settings, baseline: Baseline, source: tuple[Listing, ImageCache] | None = None
) -> Data:
    """`source` is for images that do not come from `settings.data`."""
    listing, images = source or _open(
        settings.data, settings.paths.artifacts.expanduser().resolve()
    )
    preprocess = baseline.preprocess(images.survey, settings.data.size)
    classes = settings.model.classes
    data = prepare(listing, images, settings.data, preprocess, classes, trained=baseline.trained)
    return data.with_turns() if _turns(settings, baseline, data) else data


def _turns(settings: Settings, baseline: Baseline, data: Data) -> bool:
    if settings.data.turn is not None:
        return settings.data.turn
    if data.preprocess.small or not data.flip or not baseline.pretrained or baseline.trained:
        return False
    key = digest(data.fingerprint, baseline.identity(len(data.classes)))
    verdict = data.cache.root / f"turns-{key}.json"
    with suppress(FileNotFoundError, ValueError):
        return json.loads(verdict.read_bytes())
    with seeded(0):
        network = baseline.network(data.preprocess, data.classes)
    found = has_no_upright(network, data, choose_device(settings.device))
    write_text(verdict, json.dumps(found))
    if found:
        say("These images seem to have no upright, so training turns them (see data.turn).")
    return found


def _open(settings: DataSettings, artifacts: Path) -> tuple[Listing, ImageCache]:
    listing = list_images(settings, artifacts / "downloads")
    home = digest(settings.source, settings.root and settings.root.expanduser().resolve())
    return listing, ImageCache(listing.pictures, artifacts / "images" / home)


def _cause(error: Exception) -> str:
    ours = isinstance(error, TrimlabError)
    return (str(error) if ours else f"{type(error).__name__}: {gist(error)}").removesuffix(".")


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "_", text)[:40].strip("._") or "images"
