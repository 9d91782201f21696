"""Low-rank factorisation by truncated SVD (Denton et al. 2014)."""

import math
from dataclasses import dataclass

from torch import nn

from trimlab.errors import UnsupportedError
from trimlab.networks.factors import Factored, low_rank, rank_for_energy
from trimlab.networks.network import Network
from trimlab.options import Count, Share
from trimlab.steps.factoring import LayerFactoring


@dataclass(frozen=True, kw_only=True)
class Lowrank(LayerFactoring):
    """Split each layer in two through a narrow one, where that saves weights, then fine-tune."""

    #: One rank for all layers; without it, each layer's rank keeps `energy`.
    rank: Count | None = None
    energy: Share = 0.5
    #: Ranks found from the energy are rounded up to a multiple of this.
    align: Count = 16

    def unused(self) -> set[str]:
        return super().unused() | ({"energy", "align"} if self.rank else set())

    def factors(self, network: Network) -> dict[str, Factored]:
        *layers, _classifier = network.layers().items()
        found = {}
        for name, layer in layers:
            if type(layer) not in (nn.Conv2d, nn.Linear) or getattr(layer, "groups", 1) > 1:
                continue
            rank = self.rank or self.align * math.ceil(
                rank_for_energy(layer, self.energy) / self.align
            )
            outputs, inputs = layer.weight.flatten(1).shape
            if rank * (outputs + inputs) < outputs * inputs:
                found[name] = low_rank(layer, rank)
        if self.rank and not found:
            raise UnsupportedError(f"rank {self.rank} makes no layer smaller; lower lowrank.rank")
        return found
