"""The baseline itself, less the blocks and channels that give least for their time."""

from collections.abc import Mapping, Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import nn

from trimlab.networks.channels import Channels, prunable_channels
from trimlab.networks.network import Network, watching
from trimlab.search.ledger import Shape
from trimlab.steps.prune import Prune
from trimlab.steps.tailor import Tailor

_SCALES = (1.0, 1.0, 0.85, 0.7, 0.55)
_LEAST_SHARE = 0.03


class Slimming:
    name = "slimming"

    def __init__(self, baseline: Network, images: torch.Tensor, layers_ms: Mapping[str, float]):
        self.baseline, self.layers_ms = baseline, layers_ms
        self.blocks = idle_blocks(baseline, images)
        self._channels: dict[int, list[Channels]] = {}

    def usual(self) -> list[Shape]:
        found, ratios = self._channels_without(0), sorted(Prune.spread["ratio"], reverse=True)
        widths = ([Prune().aligned(c, c.width * (1 - ratio)) for c in found] for ratio in ratios)
        return [Shape(self.name, "tailor", {"keep": keep}) for keep in widths if keep]

    def propose(self, random: Random) -> Shape:
        dropped = random.randint(0, len(self.blocks))
        scale = 1.0 if self.baseline.preprocess.small else random.choice(_SCALES)
        return self._shape(dropped, scale, _LEAST_SHARE ** random.random())

    def vary(self, shape: Shape, random: Random) -> Shape:
        keep = list(shape.settings["keep"])
        if not keep:
            return self.propose(random)
        found = self._channels_without(len(shape.settings.get("drop", ())))
        for at in random.choices(range(len(keep)), k=1 + len(keep) // 4):
            unit = found[at].unit()
            units = max(keep[at] // unit + random.choice((-1, 1)), 1)
            keep[at] = min(units * unit, found[at].width)
        return Shape(self.name, shape.step, shape.settings | {"keep": keep})

    def _shape(self, dropped: int, scale: float, share: float) -> Shape:
        settings: dict[str, object] = {
            "keep": widths_within(self._channels_without(dropped), self.layers_ms, share)
        }
        settings |= {"drop": self.blocks[:dropped]} if dropped else {}
        return Shape(self.name, "tailor", settings | ({"scale": scale} if scale < 1 else {}))

    def _channels_without(self, dropped: int) -> list[Channels]:
        if dropped not in self._channels:
            network = self.baseline.copy()
            if dropped:
                Tailor(drop=tuple(self.blocks[:dropped])).reshape(network)
            with prunable_channels(network, norm=1) as found:
                self._channels[dropped] = found
        return self._channels[dropped]


def widths_within(
    found: Sequence[Channels], layers_ms: Mapping[str, float], share: float
) -> list[int]:
    """Widths that leave `share` of the time. Each cut is the one that loses the least importance
    for the time that it saves (HALP, Shen et al. 2022).

    A layer's measured time shrinks with each set that it touches. Importance is the logarithm of
    the share of a set's magnitude that is left, so that no set is ever emptied.
    """
    widths = [channels.width for channels in found]
    strongest = [c.scores.sort(descending=True).values.cumsum(0).log().tolist() for c in found]
    times = {name: layers_ms.get(name, 0.0) for channels in found for name in channels.layers}
    allowed = share * sum(times.values())

    def narrower(at: int) -> int:
        unit = found[at].unit()
        return (widths[at] - 1) // unit * unit

    def loss_per_ms(at: int) -> float:
        before, after = (
            strongest[at][w // found[at].block - 1] for w in (widths[at], narrower(at))
        )
        saved = sum(times[name] for name in found[at].layers) * (1 - narrower(at) / widths[at])
        return (before - after) / max(saved, 1e-12)

    while sum(times.values()) > allowed:
        if not (open_sets := [at for at in range(len(found)) if narrower(at)]):
            break
        at = min(open_sets, key=loss_per_ms)
        for name in found[at].layers:
            times[name] *= narrower(at) / widths[at]
        widths[at] = narrower(at)
    return widths


@torch.no_grad()
def idle_blocks(network: Network, images: torch.Tensor) -> list[str]:
    """The blocks that keep their input's shape, those that change it least first."""
    names = {
        block: f"{path}.{name}".lstrip(".")
        for path, parent in network.body.named_modules()
        if isinstance(parent, nn.Sequential)
        for name, block in parent.named_children()
        if any(isinstance(m, nn.Conv2d | nn.Linear) for m in [*block.modules()][1:])
    }
    likeness = {}

    def compare(block: nn.Module, inputs: tuple, output: object) -> None:
        if isinstance(output, torch.Tensor) and inputs and inputs[0].shape == output.shape:
            cosine = F.cosine_similarity(inputs[0].flatten(1), output.flatten(1))
            likeness[names[block]] = float(cosine.mean())

    with watching(list(names), compare):
        network.eval()(images)
    # A stage is only its blocks; the parts of a block are no blocks themselves.
    stages = {
        name
        for block, name in names.items()
        if all(names.get(child) in likeness for child in block.children())
    }
    blocks = likeness.keys() - stages
    outermost = [n for n in blocks if not any(n.startswith(f"{other}.") for other in blocks)]
    return sorted(outermost, key=lambda name: (-likeness[name], name))
