"""Base networks by name: our own, timm's and torchvision's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from trimlab.data.images import SMALL, Preprocess
from trimlab.errors import TrimlabError, UnsupportedError, gist, suggest
from trimlab.networks import plain
from trimlab.networks.network import Blueprint, Network

OWN: dict[str, Callable[..., nn.Module]] = {
    "vgg": plain.vgg,
    "student": plain.student,
    "mobilenet": plain.mobilenet,
}
CLASSICS = {
    "squeezenet": "squeezenet1_1",
    "shufflenet": "shufflenet_v2_x1_0",
    "googlenet": "googlenet",
    "vgg16": "vgg16",
}
LIBRARIES = ("timm", "torchvision")
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALLEST_SIDE = 8


@dataclass(frozen=True)
class Habits:
    """The input that a network was designed, or pretrained, for."""

    preprocess: Preprocess
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    fixed_size: bool = False


def identify(spec: str) -> tuple[str, str]:
    """The family and name for `vgg`, `squeezenet`, `timm:NAME` or `torchvision:NAME`."""
    family, _, name = spec.partition(":")
    if spec in CLASSICS:
        return "torchvision", CLASSICS[spec]
    if spec in OWN or (family in LIBRARIES and name):
        return family, name
    choices = [*OWN, *CLASSICS, *(f"{library}:NAME" for library in LIBRARIES)]
    raise TrimlabError(f"{spec!r} is not a network. {suggest(spec, choices)}")


def habits(family: str, name: str) -> Habits:
    if family == "timm":
        return timm_habits(timm_config(name))
    if family == "torchvision":
        transform = _torchvision_weights(name).transforms()
        sizes = transform.resize_size[0], transform.crop_size[0]
        preprocess = Preprocess(3, *sizes, interpolation=transform.interpolation.value)
        return Habits(preprocess, transform.mean, transform.std)
    # From scratch, a plain network on full-size photographs would train for days on a CPU.
    return Habits(Preprocess(3, 256, 224) if family == "mobilenet" else Preprocess(3, SMALL, SMALL))


def timm_habits(config: dict[str, Any]) -> Habits:
    channels, crop, _ = config["input_size"]
    squash = config.get("crop_mode") == "squash"
    resize = max(crop, int(crop / config["crop_pct"]))
    preprocess = Preprocess(channels, resize, crop, squash, config["interpolation"])
    return Habits(preprocess, config["mean"], config["std"], config.get("fixed_input_size", False))


def create(
    family: str,
    name: str,
    preprocess: Preprocess,
    classes: Sequence[str],
    *,
    pretrained: bool = False,
    download: bool = True,
    as_published: bool = False,
    resolution: float = 1.0,
    **options: Any,
) -> Network:
    """A new network for images made by `preprocess`, which sees `resolution` of their side.

    `as_published` keeps the library's structure whatever the image size, as a checkpoint needs.
    """
    usual = habits(family, name)
    small = preprocess.small
    channels = preprocess.channels if family in OWN else usual.preprocess.channels
    # Pretrained strides would leave a small image a single pixel within a few layers.
    side = scaled_side(
        SMALL if small and pretrained and not as_published else preprocess.crop, resolution
    )
    if family == "torchvision" and small and not (pretrained or as_published):
        name = f"{name}_bn" if name.startswith("vgg") and not name.endswith("_bn") else name
    # MobileNet's resolution multiplier changes its input, not its depth.
    size = preprocess.crop if family == "mobilenet" else side
    blueprint = Blueprint(family, name, channels, len(classes), size, options)
    statistics = (usual.mean, usual.std) if channels == len(usual.mean) else ([0.45], [0.27])
    if family == "student":  # batch norm follows its first layer: two operators less in the file
        statistics = [0.0], [1.0]
    body = base(blueprint, pretrained and download)
    network = Network(body, blueprint, preprocess, classes, *statistics)
    network.see_at(side)
    network.fresh_from_pretraining = pretrained and not as_published
    if pretrained and hasattr(network.body, "transform_input"):
        vars(network.body)["transform_input"] = True
    if family in LIBRARIES and small and not (pretrained or as_published):
        _suit_small_images(network)
    if not network.runs():
        raise UnsupportedError(
            f"{network.title} cannot take images of {side} pixels; set a larger data.size"
        )
    return network


def base(blueprint: Blueprint, pretrained: bool = False) -> nn.Module:
    if blueprint.family in OWN:
        sizes = blueprint.channels, blueprint.classes, blueprint.size
        return OWN[blueprint.family](*sizes, **blueprint.options)
    try:
        build = {"timm": _timm, "torchvision": _torchvision}[blueprint.family]
        return build(blueprint, pretrained)
    except TrimlabError:
        raise
    except Exception as error:  # each hub client has its own kinds
        what = f"the pretrained weights of {blueprint.name} could not be fetched"
        advice = "check the network, or set pretrained=false"
        if not pretrained:
            what, advice = f"{blueprint.name} could not be built", "try its usual data.size"
        raise UnsupportedError(f"{what} ({gist(error)}); {advice}") from None


def scaled_side(side: int, resolution: float) -> int:
    scaled = round(side * resolution)
    if resolution != 1 and scaled > SMALL:
        scaled = 8 * round(scaled / 8)
    if scaled < SMALLEST_SIDE:
        raise UnsupportedError(
            f"resolution {resolution} leaves {scaled} pixels; keep {SMALLEST_SIDE} or more"
        )
    return scaled


def timm_config(name: str) -> dict[str, Any]:
    import timm

    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        config = None
    if config is None:
        names = timm.list_pretrained() if "." in name else timm.list_models()
        raise TrimlabError(f"timm has no network {name!r}. {suggest(name, names)}")
    return config.to_dict()


def _timm(blueprint: Blueprint, pretrained: bool) -> nn.Module:
    import timm

    fixed = habits("timm", blueprint.name).fixed_size
    options: dict[str, Any] = {"img_size": blueprint.size} if fixed else {}
    return timm.create_model(blueprint.name, pretrained, num_classes=blueprint.classes, **options)


def _torchvision_weights(name: str) -> Any:
    from torchvision import models

    names = models.list_models(models)
    if name not in names:
        raise TrimlabError(f"torchvision has no classifier {name!r}. {suggest(name, names)}")
    return models.get_model_weights(name)["DEFAULT"]


def _torchvision(blueprint: Blueprint, pretrained: bool) -> nn.Module:
    from torchvision import models

    name = blueprint.name
    options: dict[str, Any] = {"num_classes": blueprint.classes}
    if name in ("googlenet", "inception_v3"):
        options |= {"aux_logits": False, "init_weights": False}
    if name.startswith("vit_"):
        options["image_size"] = blueprint.size
    body = models.get_model(name, **options)
    if pretrained:
        own = body.state_dict()
        published = models.get_model(name, weights="DEFAULT").state_dict()
        if name.startswith("vit_"):
            patch = body.patch_size
            published = models.vision_transformer.interpolate_embeddings(
                blueprint.size, patch, published
            )
        # In place: the dict's own metadata tells some networks how to read it.
        own.update({k: v for k, v in published.items() if k in own and own[k].shape == v.shape})
        body.load_state_dict(own)
    return body


def _suit_small_images(network: Network) -> None:
    """Undo the early downsampling of a network that was designed for 224 pixels."""
    from torchvision.models import VGG

    body = network.body
    pools = [module for module in body.modules() if isinstance(module, nn.MaxPool2d)]
    if isinstance(body, VGG):
        # Its 7×7×4096 head would be most of the size, and flatter every ratio.
        body.avgpool = nn.AdaptiveAvgPool2d(1)
        body.classifier = nn.Sequential(nn.Linear(512, len(network.classes)))
        for pool in pools:
            pool.ceil_mode = True
        return
    # Only windows that overlap can slide by one: patch embeddings stay as they are.
    strided = [
        module
        for module in body.modules()
        if isinstance(module, nn.Conv2d | nn.MaxPool2d)
        and _first(module.stride) == 2 < _first(module.kernel_size)
    ]
    for module in strided[: 2 if network.resolution <= SMALL // 2 else 1]:
        ran, stride = network.runs(), module.stride
        module.stride = (1, 1)
        if ran and not network.runs():  # it has a strided shortcut beside it
            module.stride = stride


def _first(size: int | tuple[int, ...]) -> int:
    return size if isinstance(size, int) else size[0]
