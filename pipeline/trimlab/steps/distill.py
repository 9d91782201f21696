"""Knowledge distillation (Hinton et al. 2015)."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from trimlab.errors import TrimlabError
from trimlab.networks import zoo
from trimlab.networks.network import Network
from trimlab.options import Count, Share, Width, filled
from trimlab.steps.base import Trained
from trimlab.steps.students import PRETRAINED_STUDENT, replacement, short_name
from trimlab.training.schedule import STUDENT_PACE, Situation


@dataclass(frozen=True, kw_only=True)
class Distill(Trained):
    """Train a small student on the teacher's outputs. After another step, the student is that
    step's network, which recovers under the baseline's teaching."""

    loss: Literal["labels", "hinton", "decoupled"] = "hinton"
    #: "same", or a network as `zoo.identify` names it.
    student: str | None = None
    pretrained: bool | None = None
    width: Width = 1.0
    depth: Count | None = None
    resolution: Share | None = None

    def resolve(self, situation: Situation) -> Self:
        pretrained = situation.pretrained if self.pretrained is None else self.pretrained
        usual = PRETRAINED_STUDENT if pretrained else "student"
        student = self.student or (usual if situation.first else "same")
        if student == "same":
            return replace(self, student=student).suited(situation)
        if zoo.identify(student)[0] in zoo.OWN:
            if self.pretrained:
                raise TrimlabError(
                    f"{student} has no pretrained weights. Name a timm:NAME student."
                )
            pretrained = False
        # The default pretrained student is the MobileNet row's network, on half the pixels.
        fewer_pixels = pretrained and self.student is None and not situation.small
        step = filled(
            replace(self, student=student, pretrained=pretrained),
            depth=2 if situation.colour else 1,
            resolution=0.714 if fewer_pixels else 1.0,
        )
        return step.suited(replace(situation, transfer=pretrained), effort=3, pace=STUDENT_PACE)

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.student != "student":
            unused.add("depth")
        if self.student not in zoo.OWN:
            unused.add("width")
        return unused | ({"pretrained", "resolution"} if self.student == "same" else set())

    def variant(self) -> str:
        return short_name(self.student) if self.student and self.pretrained else ""

    def reshape(self, network: Network) -> Network:
        if self.student in ("same", None):
            return network
        options = {"width": self.width} | (
            {"depth": self.depth} if self.student == "student" else {}
        )
        pretrained, resolution = bool(self.pretrained), self.resolution or 1.0
        return replacement(network, str(self.student), pretrained, resolution, **options)
