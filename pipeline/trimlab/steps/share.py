"""Weight sharing: the second stage of Deep Compression (Han et al. 2016)."""

from dataclasses import dataclass
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn
from torch.nn.utils import parametrize

from trimlab.networks.network import Network
from trimlab.options import filled
from trimlab.steps.base import Context, Trained
from trimlab.training.schedule import Situation

_KMEANS_ROUNDS = 30


@dataclass(frozen=True, kw_only=True)
class Share(Trained):
    """Cluster each layer's weights into 2**bits values, and train those values."""

    headline = "bits"

    bits: Annotated[int, Field(ge=1, le=8)] = 4

    def resolve(self, situation: Situation) -> Self:
        # One value moves thousands of weights at once.
        return filled(self, lr=3e-4, optimiser="adamw").suited(situation, effort=0.15)

    def unused(self) -> set[str]:
        return super().unused() | {"scratch", "weight_decay", "optimiser"}

    def reshape(self, network: Network) -> Network:
        network.constraint = "shared"
        return network

    def apply(self, network: Network, context: Context) -> Network:
        layers = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        for layer in layers:
            codebook = _Codebook(layer.weight.detach(), 2**self.bits)
            parametrize.register_parametrization(layer, "weight", codebook, unsafe=True)
        context.train(self.reshape(network), self)
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")
        return network


class _Codebook(nn.Module):
    """A weight as a look-up in a few trained values. Code 0 stands for a pruned weight."""

    codes: torch.Tensor

    def __init__(self, weight: torch.Tensor, clusters: int) -> None:
        super().__init__()
        self.shape = weight.shape
        flat = weight.flatten()
        self.centroids, nearest = kmeans(flat[flat != 0], clusters)
        codes = torch.zeros(len(flat), dtype=torch.long).masked_scatter(flat != 0, nearest + 1)
        self.register_buffer("codes", codes)

    def right_inverse(self, _: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.centroids,)

    def forward(self, centroids: torch.Tensor) -> torch.Tensor:
        return F.pad(centroids, (1, 0)).index_select(0, self.codes).view(self.shape)


def kmeans(values: torch.Tensor, clusters: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Centroids and each value's nearest. They start evenly spaced, which keeps the rare large
    weights represented."""
    low, high = map(float, values.aminmax() if len(values) else (0, 0))
    centroids = torch.linspace(low, high, clusters)
    for _ in range(_KMEANS_ROUNDS):
        nearest = torch.bucketize(values, (centroids[1:] + centroids[:-1]) / 2)
        centroids = centroids.scatter_reduce(0, nearest, values, "mean", include_self=False)
    return centroids, nearest
