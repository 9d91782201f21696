"""Pretrained students, at any resolution, with a teacher or without."""

from random import Random

from trimlab.data.images import SMALL
from trimlab.search.ledger import Shape
from trimlab.steps.distill import Distill
from trimlab.steps.students import PRETRAINED_STUDENTS
from trimlab.training.schedule import Situation

_SIDE_STEP = 16


class Pretrained:
    name = "pretrained"

    def __init__(self, situation: Situation) -> None:
        self.default = Distill().resolve(situation)
        # A pretrained network sees small images enlarged.
        full = max(situation.size, SMALL)
        self.scales = [round(side / full, 3) for side in range(full, full // 4, -_SIDE_STEP)]

    def usual(self) -> list[Shape]:
        scale = min(self.scales, key=lambda scale: abs(scale - (self.default.resolution or 1)))
        settings = {"student": self.default.student, "pretrained": True, "resolution": scale}
        return [Shape(self.name, "distill", settings)]

    def propose(self, random: Random) -> Shape:
        settings = {
            "student": random.choice(PRETRAINED_STUDENTS),
            "pretrained": True,
            "resolution": random.choice(self.scales),
            # A teacher that is no better than its student holds it back.
            **random.choice([{"loss": "labels"}, {"alpha": 0.5}]),
        }
        return Shape(self.name, "distill", settings)

    def vary(self, shape: Shape, random: Random) -> Shape:
        if random.random() < 0.3:
            same_size = {"resolution": shape.settings["resolution"]}
            return Shape(self.name, shape.step, self.propose(random).settings | same_size)
        at = self.scales.index(shape.settings["resolution"]) + random.choice((-2, -1, 1, 2))
        scale = self.scales[min(max(at, 0), len(self.scales) - 1)]
        return Shape(self.name, shape.step, shape.settings | {"resolution": scale})
