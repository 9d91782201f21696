"""Knowledge distillation (Hinton et al. 2015)."""

from dataclasses import dataclass, replace
from typing import Self

from trimlab.errors import TrimlabError
from trimlab.networks import stack, zoo
from trimlab.networks.network import Network
from trimlab.options import Count, Share, Width, filled
from trimlab.steps.base import Rival, Trained
from trimlab.steps.students import PRETRAINED_STUDENT, PRETRAINED_STUDENTS, replacement, short_name
from trimlab.training.distillation import Loss
from trimlab.training.schedule import STUDENT_PACE, Situation

_MANY_IMAGES = 32_000


@dataclass(frozen=True, kw_only=True)
class Distill(Trained):
    """Train a small student on the teacher's outputs. After another step, the student is that
    step's network, which recovers under the baseline's teaching."""

    loss: Loss = "hinton"
    #: "same", or a network as `zoo.identify` names it.
    student: str | None = None
    pretrained: bool | None = None
    width: Width = 1.0
    depth: Count | None = None
    resolution: Share | None = None
    #: The student layer by layer, as `stack.parse` reads it.
    layers: str | None = None

    def resolve(self, situation: Situation) -> Self:
        if self.layers and (self.pretrained or self.student not in (None, "student")):
            raise TrimlabError("distill.layers describes a new student. Name no other with it.")
        pretrained = situation.pretrained if self.pretrained is None else self.pretrained
        usual = PRETRAINED_STUDENT if pretrained else "student"
        student = (
            "student" if self.layers else self.student or (usual if situation.first else "same")
        )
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
            replace(
                self,
                student=student,
                pretrained=pretrained,
                layers=self.layers and str(stack.parse(self.layers)),
            ),
            depth=2 if situation.colour else 1,
            resolution=0.714 if fewer_pixels else 1.0,
        )
        pace = STUDENT_PACE
        if student == "student":
            # It is too small to learn all the shifted images, and each step is mostly overhead.
            step = filled(step, settle=True)
            if situation.small and situation.images >= _MANY_IMAGES and not self.batch_size:
                step, pace = replace(step, batch_size=256), 5
        return step.suited(replace(situation, transfer=pretrained), effort=3, pace=pace)

    def unused(self) -> set[str]:
        unused = super().unused()
        if self.student != "student" or self.layers:
            unused.add("depth")
        if self.student not in zoo.OWN or self.layers:
            unused.add("width")
        return unused | ({"pretrained", "resolution"} if self.student == "same" else set())

    def variant(self) -> str:
        return short_name(self.student) if self.student and self.pretrained else self.layers or ""

    def in_variant(self) -> set[str]:
        return (
            {"layers", "student"}
            if self.student in PRETRAINED_STUDENTS and self.pretrained
            else {"layers"}
        )

    def controls(self, before: Network, after: Network, epochs: float) -> list[Rival]:
        untaught = Rival("the same student without a teacher", {"loss": "labels", "mimic": 0})
        return [untaught] if self.taught else []

    def reshape(self, network: Network) -> Network:
        if self.student in ("same", None):
            return network
        keys = {"layers"} if self.layers else {"width", "depth"} - self.unused()
        options = {key: getattr(self, key) for key in sorted(keys)}
        pretrained, resolution = bool(self.pretrained), self.resolution or 1.0
        return replacement(network, str(self.student), pretrained, resolution, **options)
