"""Depthwise factorisation of a trained network (Guo et al. 2018)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from trimlab.errors import UnsupportedError
from trimlab.networks.factors import Factored, separable
from trimlab.networks.network import Network
from trimlab.options import Count
from trimlab.steps.factoring import LayerFactoring
from trimlab.training.schedule import STUDENT_PACE


@dataclass(frozen=True, kw_only=True)
class Factorise(LayerFactoring):
    """Turn each full convolution into a depthwise and a pointwise one, then fine-tune."""

    headline = "rank"
    spread: ClassVar = {"scratch": (False, True)}
    # Equal to a baseline's, so that the from-scratch row gets the same compute.
    effort = 1.0
    pace = STUDENT_PACE

    #: Spatial filters for each input channel.
    rank: Count = 1

    def factors(self, network: Network) -> dict[str, Factored]:
        # The first layer, with its few inputs, stays whole, as in MobileNet.
        _, *layers = network.layers().items()
        found = {
            name: separable(layer, self.rank)
            for name, layer in layers
            if type(layer) is nn.Conv2d and layer.groups == 1 and layer.kernel_size != (1, 1)
        }
        if not found:
            raise UnsupportedError(f"{network.title} has no full convolution after its first layer")
        return found
