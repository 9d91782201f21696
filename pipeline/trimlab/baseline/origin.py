"""The baseline: built and trained here, fine-tuned from pretrained weights, or the user's own."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import nn

from trimlab.checkpoint import foreign
from trimlab.checkpoint.weights import Factory
from trimlab.data.cache import Survey
from trimlab.data.images import SMALL, Interpolation, Preprocess
from trimlab.errors import TrimlabError, gist
from trimlab.files import digest, file_digest
from trimlab.networks import user_code, zoo
from trimlab.networks.edits import outline
from trimlab.networks.network import Blueprint, Network
from trimlab.options import Pixels, Positive, Share, Width
from trimlab.training.device import seeded

Family = Literal[
    "vgg", "mobilenet", "squeezenet", "shufflenet", "googlenet", "vgg16",
    "timm", "torchvision", "custom",
]  # fmt: skip
_PER_CHANNEL = Field(min_length=1, max_length=3)


@dataclass(frozen=True)
class ModelSettings:
    family: Family = "vgg"
    name: str | None = None
    factory: str | None = None
    checkpoint: Path | None = None
    #: By default, timm's and torchvision's networks are; for a factory, say whether it loads any.
    pretrained: bool | None = None
    width: Width = 1.0
    resolution: Share = 1.0
    separable: bool = True
    shallow: bool = False
    classes: tuple[str, ...] | None = None
    mean: Annotated[tuple[float, ...], _PER_CHANNEL] | None = None
    std: Annotated[tuple[Positive, ...], _PER_CHANNEL] | None = None
    resize: Pixels | None = None
    squash: bool | None = None
    interpolation: Interpolation | None = None

    def unused(self) -> set[str]:
        own = self.family in zoo.OWN
        needs = {
            "name": self.family in zoo.LIBRARIES,
            "factory": self.family == "custom",
            "pretrained": not own,
            "width": own,
            **dict.fromkeys(("resolution", "separable", "shallow"), self.family == "mobilenet"),
        }
        return {key for key, needed in needs.items() if not needed}


class Baseline:
    """`module` is a user's own network from Python; `trained` says that it needs no training."""

    def __init__(
        self, settings: ModelSettings, module: nn.Module | None = None, trained: bool = False
    ) -> None:
        self.settings, self.module, self._built = settings, module, module
        self.checkpoint = settings.checkpoint and settings.checkpoint.expanduser()
        self.trained = trained or self.checkpoint is not None
        if self.checkpoint and not self.checkpoint.is_file():
            raise TrimlabError(f"model.checkpoint={self.checkpoint} is not a file. Check the path.")
        self.family, self.name = self._identify()
        by_default = settings.family in zoo.LIBRARIES and not self.trained
        self.pretrained = by_default if settings.pretrained is None else settings.pretrained

    def preprocess(self, survey: Survey, size: int | None, classes: int) -> Preprocess:
        """What the baseline's file takes, given the images and the user's `data.size`."""
        usual = self._habits(classes).preprocess
        if self.family in zoo.OWN or self.family == "custom":
            usual = replace(usual, channels=self._channels(survey, classes))
        size = size or (max(survey.side, zoo.SMALLEST_SIDE) if survey.side <= SMALL else usual.crop)
        if size <= SMALL:
            # Grey images stay grey in the file; normalisation spreads them over three channels.
            usual = Preprocess(min(survey.channels, usual.channels), size, size)
        given = {key: getattr(self.settings, key) for key in ("resize", "squash", "interpolation")}
        preprocess = replace(usual.at(size), **{k: v for k, v in given.items() if v is not None})
        if preprocess.resize < size:
            raise TrimlabError(
                f"model.resize={preprocess.resize} is below the crop of {size} pixels. "
                "Set data.size to the side that the network takes."
            )
        return preprocess

    def network(
        self, preprocess: Preprocess, classes: Sequence[str], download: bool = True
    ) -> Network:
        """With its checkpoint's weights, or its pretrained ones if it may `download` them."""
        settings = self.settings
        if self.family == "custom":
            network = self._custom(preprocess, classes)
        else:
            keys = {"width", "resolution", "separable", "shallow"} - settings.unused()
            network = zoo.create(
                self.family,
                self.name,
                preprocess,
                classes,
                pretrained=self.pretrained,
                download=download and not self.trained,
                as_published=self.trained,
                **{key: getattr(settings, key) for key in sorted(keys)},
            )
        if settings.mean or settings.std:
            mean, std = settings.mean or (0.0,), settings.std or (1.0,)
            if not {len(mean), len(std)} <= {1, network.blueprint.channels}:
                raise TrimlabError("model.mean and model.std need one value, or one a channel.")
            network.normalise(mean, std)
        if self.checkpoint:
            foreign.load_into(network.body, self.checkpoint)
        return network

    def factory(self, classes: int) -> Factory | None:
        """Builds the user's own network, which stored weights cannot do by themselves."""
        if self.family != "custom":
            return None
        if self.module is not None:
            return lambda: copy.deepcopy(self.module).cpu().float()  # type: ignore[union-attr]
        return lambda: self._call_factory(classes)

    def describe(self) -> dict[str, Any]:
        """The settings, without the folders of the user's files."""
        values = {k: v for k, v in asdict(self.settings).items() if k not in self.settings.unused()}
        values |= {"family": self.family, "name": self.name, "pretrained": self.pretrained}
        values.pop("factory", None)
        values.pop("classes")
        return values | {"checkpoint": self.checkpoint and self.checkpoint.name}

    def identity(self, classes: int) -> object:
        """Everything that the baseline's weights start from."""
        factory = self.factory(classes)
        described = {
            **self.describe(),
            "checkpoint": self.checkpoint and file_digest(self.checkpoint),
        }
        own = [_fingerprint(factory), asdict(self._habits(classes))] if factory else []
        return [described, *own]

    def other_side(self, preprocess: Preprocess) -> int | None:
        """The side that a library's network may have been fine-tuned at, on enlarged images."""
        if self.family not in zoo.LIBRARIES or not preprocess.small or self.settings.resize:
            return None
        return zoo.habits(self.family, self.name).preprocess.crop

    def _identify(self) -> tuple[str, str]:
        settings = self.settings
        if self.module is not None:
            return "custom", type(self.module).__name__
        if settings.family == "custom":
            if not settings.factory:
                raise TrimlabError("model=custom needs model.factory=my_file.py:make_model.")
            return "custom", user_code.find(settings.factory).__name__
        if settings.family in zoo.LIBRARIES:
            if not settings.name:
                raise TrimlabError(f"model={settings.family} needs a model.name, such as resnet18.")
            return settings.family, settings.name
        return zoo.identify(settings.family)

    def _call_factory(self, classes: int) -> nn.Module:
        make = user_code.find(str(self.settings.factory))
        try:
            takes_classes = "num_classes" in inspect.signature(make).parameters
            body = make(num_classes=classes) if takes_classes else make()
        except Exception as error:  # the user's code
            raise TrimlabError(f"{self.settings.factory} failed: {gist(error)}.") from None
        if not isinstance(body, nn.Module):
            raise TrimlabError(f"{self.settings.factory} must return a torch.nn.Module.")
        return body

    def _specimen(self, classes: int) -> nn.Module:
        if self._built is None:
            self._built = self._call_factory(classes)
        return self._built

    def _habits(self, classes: int) -> zoo.Habits:
        if self.family != "custom":
            return zoo.habits(self.family, self.name)
        if config := getattr(self._specimen(classes), "pretrained_cfg", None):
            return zoo.timm_habits(config)
        usual = zoo.Habits(Preprocess(3, 256, 224))
        from_torchvision = type(self._specimen(classes)).__module__.startswith("torchvision.")
        return usual if from_torchvision else replace(usual, mean=(0.0,), std=(1.0,))

    def _channels(self, survey: Survey, classes: int) -> int:
        if self.family != "custom":
            return survey.channels
        convolutions = (m for m in self._specimen(classes).modules() if isinstance(m, nn.Conv2d))
        channels = next((conv.in_channels for conv in convolutions), survey.channels)
        return channels if channels in (1, 3) else survey.channels

    def _custom(self, preprocess: Preprocess, classes: Sequence[str]) -> Network:
        factory = self.factory(len(classes))
        assert factory is not None
        channels = self._channels(Survey(preprocess.channels, preprocess.crop), len(classes))
        blueprint = Blueprint("custom", self.name, channels, len(classes), preprocess.crop)
        habits = self._habits(len(classes))
        mean, std = habits.mean[:channels], habits.std[:channels]
        network = Network(factory(), blueprint, preprocess, classes, mean, std)
        try:
            shape = tuple(network.probe().shape)
        except Exception as error:  # the user's code
            raise TrimlabError(
                f"{self.name} fails on images of {channels}×{preprocess.crop}×{preprocess.crop} "
                f"({gist(error)}). Set data.size to the side that it takes."
            ) from None
        if shape != (1, len(classes)):
            raise TrimlabError(
                f"{self.name} gives outputs of shape {shape} for one image, but the data has "
                f"{len(classes)} classes. List all of its classes, in order, in model.classes."
            )
        return network


def _fingerprint(factory: Factory) -> str:
    """Of a user's network: its code, its modules' attributes and its tensors."""
    with seeded(0):
        body = factory()
    modules = outline(body)
    own = {kind for kind, _ in modules.values() if not kind.__module__.startswith("torch.")}
    tensors = (*body.parameters(), *body.buffers())
    values = [tensor.detach().flatten().view(torch.uint8).numpy().data for tensor in tensors]
    return digest(repr(body), modules, sorted(map(user_code.source_digest, own)), *values)
