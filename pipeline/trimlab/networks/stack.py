"""A plain stack of layers, written as text: `c16k4s2v.c32s2.d64.pool.mean.f64`."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from trimlab.errors import TrimlabError, UnsupportedError

MOST_LAYERS = 64
_LAYER = re.compile(
    r"(?P<kind>[cd])(?P<width>[1-9]\d{0,3})(k(?P<kernel>[1-9]))?(s(?P<stride>[1-4]))?(?P<valid>v)?"
)


@dataclass(frozen=True)
class Layer:
    #: "c" is a full convolution, "d" a depthwise separable one, and "pool" halves the map.
    kind: str
    width: int = 0
    kernel: int = 3
    stride: int = 1
    #: No padding.
    valid: bool = False

    def __str__(self) -> str:
        if self.kind == "pool":
            return self.kind
        kernel, stride = (
            f"k{self.kernel}" * (self.kernel != 3),
            f"s{self.stride}" * (self.stride > 1),
        )
        return f"{self.kind}{self.width}{kernel}{stride}{'v' * (self.valid and self.kernel > 2)}"

    @property
    def padding(self) -> int:
        return 0 if self.valid else (self.kernel - 1) // 2

    def side_after(self, side: int) -> int:
        if self.kind == "pool":
            return side // 2
        return (side + 2 * self.padding - self.kernel) // self.stride + 1


@dataclass(frozen=True)
class Stack:
    layers: Sequence[Layer]
    #: Average the last map; otherwise it is flattened.
    mean: bool = False
    #: The width of a linear layer before the classifier, or 0.
    hidden: int = 0

    def __str__(self) -> str:
        head = ["mean"] * self.mean + [f"f{self.hidden}"] * bool(self.hidden)
        return ".".join([*map(str, self.layers), *head])

    def build(self, channels: int, classes: int, side: int) -> nn.Module:
        parts: dict[str, nn.Module] = {}
        for number, layer in enumerate(self.layers, 1):
            shape = layer.kernel, layer.stride, layer.padding
            if (side := layer.side_after(side)) < 1:
                raise UnsupportedError(f"no pixels are left after layer {number} of {self}")
            if layer.kind == "pool":
                parts[f"pool{number}"] = nn.MaxPool2d(2)
                continue
            if layer.kind == "d":
                parts[f"depthwise{number}"] = conv_block(channels, channels, *shape, channels)
                shape = 1, 1, 0
            parts[f"block{number}"] = conv_block(channels, layer.width, *shape)
            channels = layer.width
        if self.mean:
            parts["average"], side = nn.AdaptiveAvgPool2d(1), 1
        parts["flatten"], features = nn.Flatten(), channels * side**2
        if self.hidden:
            parts["hidden"], parts["relu"] = nn.Linear(features, self.hidden), nn.ReLU(True)
        parts["classifier"] = nn.Linear(self.hidden or features, classes)
        return nn.Sequential(OrderedDict(parts))


def parse(text: str) -> Stack:
    words = text.split(".")
    hidden = int(words.pop()[1:]) if re.fullmatch(r"f[1-9]\d{0,3}", words[-1]) else 0
    mean = words[-1:] == ["mean"]
    words = words[: len(words) - mean]
    if not 0 < len(words) <= MOST_LAYERS:
        raise TrimlabError(f"A stack needs 1 to {MOST_LAYERS} layers, as in c16s2.c32s2.")
    return Stack([*map(_layer, words)], mean, hidden)


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), relu=nn.ReLU(True)))


def _layer(word: str) -> Layer:
    if word == "pool":
        return Layer(word)
    if not (found := _LAYER.fullmatch(word)):
        raise TrimlabError(
            f"{word!r} is no layer here. Write layers as in c16k4s2v.c32s2.d64.pool.mean.f64."
        )
    kernel, stride = int(found["kernel"] or 3), int(found["stride"] or 1)
    return Layer(found["kind"], int(found["width"]), kernel, stride, bool(found["valid"]))
