"""trimlab's own networks: the VGG-style baseline, the small student and MobileNet v1."""

from collections import OrderedDict

from torch import nn

from trimlab.data.images import SMALL
from trimlab.networks import stack
from trimlab.networks.stack import conv_block

# Downsampling stops at about this many pixels a side.
LAST_MAP = 4
# Howard et al. 2017, Table 1: the width and stride of each separable block.
MOBILENET_BLOCKS = (
    *((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)),
    *((512, 1),) * 5,
    *((1024, 2), (1024, 1)),
)


def vgg(channels: int, classes: int, size: int, width: float = 1.0) -> nn.Module:
    """Two convolutions and a pooling for each halving of the image, then global pooling."""
    layers: dict[str, nn.Module] = {}
    stage, wide = 1, 32
    while size >= LAST_MAP * 1.5:
        for part in "ab":
            layers[f"block{stage}{part}"] = conv_block(channels, _scaled(wide, width))
            channels = _scaled(wide, width)
        layers[f"pool{stage}"] = nn.MaxPool2d(2)
        stage, wide, size = stage + 1, min(wide * 2, 256), size // 2
    layers[f"block{stage}"] = conv_block(channels, _scaled(wide, width))
    return _pooled(layers, _scaled(wide, width), classes)


def student(
    channels: int, classes: int, size: int, width: float = 1.0, depth: int = 1, layers: str = ""
) -> nn.Module:
    """Strided convolutions and a linear layer on the flattened map: few operators, no pooling.
    Or else the given `layers`."""
    shape = stack.parse(layers) if layers else student_stack(size, width, depth)
    return shape.build(channels, classes, size)


def student_stack(size: int, width: float, depth: int) -> stack.Stack:
    usual, stage, side = [], 1, size
    while side > LAST_MAP:
        wide = _scaled(32 * 2 ** min(stage // 2, 2), width)
        usual += [stack.Layer("c", wide, stride=1 if part else 2) for part in range(depth)]
        stage, side = stage + 1, (side + 1) // 2
    return stack.Stack(usual)


def mobilenet(
    channels: int,
    classes: int,
    size: int,
    width: float = 1.0,
    separable: bool = True,
    shallow: bool = False,
) -> nn.Module:
    """The paper's 28 layers. On small images it ends once the map is down to 4 pixels."""
    layers = {"stem": conv_block(channels, _scaled(32, width), stride=2)}
    channels, side = _scaled(32, width), (size + 1) // 2
    for number, (wide, stride) in enumerate(MOBILENET_BLOCKS, 1):
        if shallow and (wide, stride) == (512, 1):
            continue
        wide = _scaled(wide, width)
        if separable:
            layers[f"depthwise{number}"] = conv_block(
                channels, channels, 3, stride, groups=channels
            )
            layers[f"pointwise{number}"] = conv_block(channels, wide, 1, padding=0)
        else:
            layers[f"full{number}"] = conv_block(channels, wide, 3, stride)
        channels, side = wide, -(-side // stride)
        if size <= SMALL and side <= LAST_MAP:
            break
    return _pooled(layers, channels, classes)


def _pooled(layers: dict[str, nn.Module], width: int, classes: int) -> nn.Module:
    head = {
        "average": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "classifier": nn.Linear(width, classes),
    }
    return nn.Sequential(OrderedDict(layers | head))


def _scaled(channels: int, width: float) -> int:
    return max(4, round(channels * width))
