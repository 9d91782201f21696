"""Pruning to a given shape, such as one that the search found."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from torch import nn

from trimlab.errors import UnsupportedError, gist, listed
from trimlab.networks.channels import prunable_channels
from trimlab.networks.network import Network
from trimlab.networks.resize import shrink_input
from trimlab.options import Count, Share, filled
from trimlab.steps.base import Context, Trained
from trimlab.training.schedule import Situation


@dataclass(frozen=True, kw_only=True)
class Tailor(Trained):
    """Remove whole blocks, pixels and channels, then recover under the baseline's teaching."""

    effort = 1.0

    loss: Literal["labels", "hinton", "decoupled"] = "hinton"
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
        context.log.tables["Channels kept"] = self._cut(network)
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
        with prunable_channels(network, norm=1) as found:
            if len(found) != len(self.keep):
                raise UnsupportedError(f"keep needs a width for each of {len(found)} channel sets")
            try:
                for channels, width in zip(found, self.keep, strict=True):
                    channels.keep_strongest(width)
            except Exception as error:  # Torch-Pruning fails in many ways
                raise UnsupportedError(f"Torch-Pruning cannot prune it: {gist(error)}") from None
        if not network.runs():
            raise UnsupportedError(f"{network.title} no longer runs once its channels are removed")
        return [
            {"layer": channels.name, "before": channels.width, "after": min(width, channels.width)}
            for channels, width in zip(found, self.keep, strict=True)
        ]
