"""Students from scratch: where they downsample, their depth, widths, kernels and head."""

from dataclasses import replace
from random import Random

from trimlab.networks import plain, stack
from trimlab.networks.stack import Layer, Stack
from trimlab.search.ledger import Shape
from trimlab.steps.distill import Distill
from trimlab.training.schedule import Situation

# Whole vectors of 16 floats, and half of one.
WIDTHS = (8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 384, 512)
_STEMS = ((3, 1), (3, 2), (3, 2), (4, 2), (5, 2), (4, 3), (5, 3), (4, 4), (6, 4))
_HIDDEN = (0, 0, 0, 32, 64, 128)
_SCALES = (0.2, 0.3, 0.4, 0.5, 0.7, 1.0)


class Stacks:
    name = "stack"

    def __init__(self, situation: Situation) -> None:
        self.situation = situation

    def usual(self) -> list[Shape]:
        default = Distill().resolve(self.situation)
        if default.pretrained:
            return []
        shaped = plain.student_stack(self.situation.size, default.width, default.depth or 1)
        return [self._shape(shaped, 1)]

    def propose(self, random: Random) -> Shape:
        # Small images come as they are, and resizing them costs more than a larger first stride.
        scale = 1.0 if self.situation.small else random.choice(_SCALES)
        rung, depth = random.choice((0, 1, 1, 1, 2, 2, 2, 3, 4)), random.random() ** 2
        separable, widest = random.random() < 0.15, rung + random.randint(3, 8)
        layers = [Layer("c", WIDTHS[rung], *random.choice(_STEMS), random.random() < 0.3)]
        side, last = layers[0].side_after(round(self.situation.size * scale)), random.randint(3, 7)
        while True:
            added = [Layer("c") for _ in range(2) if random.random() < depth * 0.8]
            if side > last:
                kernel = random.choice((2, 3, 3, 3, 4))
                strided = Layer("c", 0, kernel, 2, random.random() < 0.3)
                added.append(Layer("pool") if random.random() < 0.2 else strided)
            for layer in added:
                if layer.kind == "c":
                    rung = min(rung + random.choice((0, 1, 1, 2)), widest)
                    layer = replace(layer, kind="d" if separable else "c", width=WIDTHS[rung])
                layers.append(layer)
            if side <= last:
                break
            side = added[-1].side_after(side)
        return self._shape(Stack(layers, random.random() < 0.2, random.choice(_HIDDEN)), scale)

    def vary(self, shape: Shape, random: Random) -> Shape:
        shaped, scale = stack.parse(shape.settings["layers"]), shape.settings.get("resolution", 1)
        for _ in range(random.choice((1, 1, 2, 3))):
            shaped = _changed(shaped, random)
        if not self.situation.small and random.random() < 0.3:
            scale = random.choice(_SCALES)
        return self._shape(shaped, scale)

    def _shape(self, shaped: Stack, scale: float) -> Shape:
        settings: dict[str, object] = {"layers": str(shaped)}
        return Shape(self.name, "distill", settings | ({"resolution": scale} if scale < 1 else {}))


def _changed(shaped: Stack, random: Random) -> Stack:
    layers = list(shaped.layers)
    at = random.choice([at for at, layer in enumerate(layers) if layer.kind != "pool"])
    layer = layers[at]
    rung = min(max(WIDTHS.index(layer.width) + random.choice((-1, 1)), 0), len(WIDTHS) - 1)
    wider_or_narrower = [replace(layer, width=WIDTHS[rung])]
    options = [
        *[wider_or_narrower] * 4,
        [replace(layer, kernel=min(max(layer.kernel + random.choice((-1, 1)), layer.stride), 7))],
        [replace(layer, valid=not layer.valid)],
        [replace(layer, stride=random.randint(1, min(layer.kernel, 4 if at == 0 else 2)))],
        [layer, Layer("c", WIDTHS[rung], random.choice((1, 3, 3)), random.choice((1, 1, 2)))],
    ]
    if layer.stride == 2:
        options.append([replace(layer, stride=1), Layer("pool")])
    if at > 0:
        options += [[], [replace(layer, kind="c" if layer.kind == "d" else "d")]]
    if random.random() < 0.15:
        return Stack(layers, shaped.mean ^ (random.random() < 0.4), random.choice(_HIDDEN))
    layers[at : at + 1] = random.choice(options)
    return replace(shaped, layers=layers)
