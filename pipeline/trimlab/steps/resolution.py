"""Fewer pixels for the same network."""

from dataclasses import dataclass

from trimlab.networks.network import Network
from trimlab.networks.resize import shrink_input
from trimlab.options import Fraction
from trimlab.steps.base import Trained


@dataclass(frozen=True, kw_only=True)
class Resolution(Trained):
    """Shrink the input's side to `scale` of what it was, then fine-tune."""

    headline = "scale"

    scale: Fraction = 0.75

    def reshape(self, network: Network) -> Network:
        shrink_input(network, self.scale)
        return network
