"""Pruning to a given shape, such as one that the search found."""

from dataclasses import dataclass, replace
from typing import Self

from torch import nn

from trimlab.errors import UnsupportedError, listed
from trimlab.networks.channels import cutting
from trimlab.networks.network import Network
from trimlab.networks.resize import shrink_input
from trimlab.options import Count, Share, filled
from trimlab.records import CHANNELS_KEPT
from trimlab.steps.base import Context, Trained
from trimlab.training.distillation import Loss
from trimlab.training.schedule import Situation


@dataclass(frozen=True, kw_only=True)
class Tailor(Trained):
    """Remove whole blocks, pixels and channels, then recover under the baseline's teaching."""

    effort = 1.0

    loss: Loss = "hinton"
    #: The width left to each set of tied channels, in the order that they run.
    keep: tuple[Count, ...] = ()
    #: Blocks that keep their input's shape, by name.
    drop: tuple[str, ...] = ()
    scale: Share = 1.0

    def resolve(self, situation: Situation) -> Self:
        return Trained.resolve(filled(self, settle=True), replace(situation, cut=True))

    def reshape(self, network: Network) -> Network:
        self._cut(network)
        return network

    def apply(self, network: Network, context: Context) -> Network:
        context.log.tables[CHANNELS_KEPT] = self._cut(network)
        if self.drop:
            context.log.notes.append(f"Removed {listed(self.drop, 20)}.")
        return self.recover(network, context)

    def _cut(self, network: Network) -> list[dict[str, object]]:
        if not (self.keep or self.drop or self.scale < 1):
            raise UnsupportedError("it has nothing to do; set its keep, drop or scale")
        for name in self.drop:
            if name not in dict(network.body.named_modules()):
                raise UnsupportedError(f"{network.title} has no block called {name}")
            network.body.set_submodule(name, nn.Identity())
        if not network.runs():
            raise UnsupportedError(f"{network.title} does not run without {listed(self.drop)}")
        if self.scale < 1:
            shrink_input(network, self.scale)
        if not self.keep:
            return []
        with cutting(network, norm=1) as found:
            if len(found) != len(self.keep):
                raise UnsupportedError(f"keep needs a width for each of {len(found)} channel sets")
            for channels, width in zip(found, self.keep, strict=True):
                channels.keep_strongest(width)
        return [
            {"layer": channels.name, "before": channels.width, "after": min(width, channels.width)}
            for channels, width in zip(found, self.keep, strict=True)
        ]
