"""MobileNet (Howard et al. 2017): a network built from depthwise separable convolutions."""

from dataclasses import dataclass, replace
from typing import Self

from trimlab.networks.cost import count_macs
from trimlab.networks.network import Network
from trimlab.options import Share, Width
from trimlab.steps.base import Rival, Trained
from trimlab.steps.students import PRETRAINED_STUDENT, replacement, short_name
from trimlab.training.schedule import STUDENT_PACE, Situation


@dataclass(frozen=True, kw_only=True)
class Mobilenet(Trained):
    """Train a MobileNet v1 in the network's place; beside a pretrained baseline, fine-tune a
    pretrained MobileNet, since one trained from scratch would be no fair rival."""

    width: Width = 1.0
    resolution: Share = 1.0
    pretrained: bool | None = None

    def resolve(self, situation: Situation) -> Self:
        # The pretrained network has one width, so another width asks for v1.
        usual = situation.pretrained and self.width == 1
        pretrained = usual if self.pretrained is None else self.pretrained
        step = replace(self, pretrained=pretrained)
        return step.suited(replace(situation, transfer=pretrained), effort=2, pace=STUDENT_PACE)

    def unused(self) -> set[str]:
        return super().unused() | ({"width"} if self.pretrained else set())

    def variant(self) -> str:
        return short_name(PRETRAINED_STUDENT) if self.pretrained else ""

    def controls(self, before: Network, after: Network, epochs: float) -> list[Rival]:
        if before.blueprint.family != "vgg":
            return []
        width = before.blueprint.options["width"] * (count_macs(after) / count_macs(before)) ** 0.5
        narrow = {"student": "vgg", "width": max(round(16 * width), 2) / 16, "loss": "labels"}
        what = "a narrower VGG of about the same MACs"
        return [Rival(what, narrow | {"epochs": self.epochs}, step="distill")]

    def reshape(self, network: Network) -> Network:
        spec = PRETRAINED_STUDENT if self.pretrained else "mobilenet"
        return replacement(network, spec, bool(self.pretrained), self.resolution, width=self.width)
