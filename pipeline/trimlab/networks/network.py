"""A classifier together with everything that its exported file and its stored form need."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import nn

from trimlab.data.images import Preprocess
from trimlab.networks.edits import outline


@dataclass(frozen=True)
class Blueprint:
    """Enough to build a base network again. `name` is a name within the family."""

    family: str
    name: str
    channels: int
    classes: int
    size: int
    options: dict[str, Any] = field(default_factory=dict)


class Network(nn.Module):
    """Takes images in [0, 1], as `preprocess` makes them, and returns logits.

    `body` is the classifier proper. It sees normalised images of `resolution` pixels.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        body: nn.Module,
        blueprint: Blueprint,
        preprocess: Preprocess,
        classes: Sequence[str],
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self.body, self.blueprint = body, blueprint
        self.preprocess, self.classes = preprocess, tuple(classes)
        self.resolution = preprocess.crop
        #: What later training must preserve in the weights.
        self.constraint: Literal["sparse", "shared"] | None = None
        self._needs_plain_layout = False
        #: The body is pretrained, and the classifier has not been fitted to it yet.
        self.fresh_from_pretraining = False
        self.base_outline = outline(body)
        self.normalise(mean, std)
        self.eval()

    def normalise(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Three values for grey images also spread them over three channels."""
        self._normalises = self.blueprint.channels != self.preprocess.channels or any(
            [*mean, *(value - 1 for value in std)]
        )
        for name, values in (("mean", mean), ("std", std)):
            tensor = torch.tensor(values, dtype=torch.float32).expand(self.blueprint.channels)
            self.register_buffer(name, tensor.clone().view(1, -1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.resolution != self.preprocess.crop:
            images = F.interpolate(images, self.resolution, mode="bilinear")
        if self._needs_plain_layout:
            images = images.clone(memory_format=torch.contiguous_format)
        logits = self.body((images - self.mean) / self.std if self._normalises else images)
        # In training, Inception and its kin add the outputs of auxiliary heads.
        return logits[0] if isinstance(logits, tuple) else logits

    def place(self, device: torch.device, fast: bool = True) -> Self:
        """Move to `device`, in the faster channels-last layout if `fast` and the network's code
        allows: `features.view(batch, -1)` does not."""
        layout = torch.channels_last if fast else torch.contiguous_format
        self._needs_plain_layout = False
        self.to(device, memory_format=layout)  # type: ignore[call-overload]
        if fast and not self.runs():
            self.place(device, fast=False)
            self._needs_plain_layout = True
        return self

    def see_at(self, resolution: int) -> None:
        """Photographs are resized anyway, so their file takes fewer pixels. Small images are used
        as they come, so their file resizes them, and that is timed with the rest."""
        self.resolution = resolution
        if not self.preprocess.small:
            self.preprocess = self.preprocess.at(resolution)

    def example(self, batch: int = 1) -> torch.Tensor:
        shape = (batch, self.preprocess.channels, self.preprocess.crop, self.preprocess.crop)
        generator = torch.Generator().manual_seed(0)
        return torch.rand(shape, generator=generator).to(self.mean.device)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def layers(self) -> dict[str, nn.Conv2d | nn.Linear]:
        """The convolutions and linear layers by name, in the order they run."""
        return {call.name: call.layer for call in self.calls(nn.Conv2d, nn.Linear)}

    def classifier(self) -> nn.Conv2d | nn.Linear:
        return [*self.layers().values()][-1]

    def calls(self, *kinds: type[nn.Module]) -> list["Call"]:
        """Run one image, and list the calls of layers of the given kinds."""
        names = {m: name for name, m in self.body.named_modules() if isinstance(m, kinds)}
        calls = []

        def note(layer: nn.Module, inputs: tuple, output: torch.Tensor) -> None:
            calls.append(Call(names[layer], layer, inputs[0].shape, output.shape))

        with watching(list(names), note):
            self.probe()
        return calls

    def probe(self, batch: int = 1) -> torch.Tensor:
        """Logits for made-up images. Leaves batch-norm statistics and the mode as they were."""
        training = self.training
        try:
            with torch.no_grad():
                return self.eval()(self.example(batch))
        finally:
            self.train(training)

    def runs(self) -> bool:
        try:
            return self.probe().shape == (1, len(self.classes))
        except (RuntimeError, AssertionError, ValueError):
            return False

    def reinitialise(self) -> None:
        for module in self.body.modules():
            if reset := getattr(module, "reset_parameters", None):
                reset()
                continue
            # Tokens, position embeddings and fused projections have no reset of their own.
            for parameter in module.parameters(recurse=False):
                if parameter.ndim > 1:
                    nn.init.trunc_normal_(parameter, std=0.02)

    @property
    def title(self) -> str:
        return self.blueprint.name or self.blueprint.family


@dataclass(frozen=True)
class Call:
    name: str
    layer: Any
    input_shape: torch.Size
    output_shape: torch.Size


@contextmanager
def watching(layers: Sequence[nn.Module], hook: Callable[..., Any]) -> Iterator[None]:
    handles = [layer.register_forward_hook(hook) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels
