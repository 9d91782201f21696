"""New networks to put in the place of a larger one."""

from typing import Any

from trimlab.networks import zoo
from trimlab.networks.network import Network

PRETRAINED_STUDENT = "timm:mobilenetv3_small_100.lamb_in1k"
PRETRAINED_STUDENTS = (PRETRAINED_STUDENT, "timm:mobilenetv3_small_050.lamb_in1k")


def replacement(
    network: Network, spec: str, pretrained: bool, resolution: float, **options: Any
) -> Network:
    """A network of the kind `spec` for the same images and classes as `network`."""
    family, name = zoo.identify(spec)
    return zoo.create(
        family,
        name,
        network.preprocess,
        network.classes,
        pretrained=pretrained,
        resolution=resolution,
        **(options if family in zoo.OWN else {}),
    )


def short_name(spec: str) -> str:
    return spec.rpartition(":")[2].partition(".")[0]
