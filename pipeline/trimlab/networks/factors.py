"""Two ways to turn one trained layer into two cheaper ones, by singular value decomposition."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Factored:
    layers: nn.Sequential
    rank: int
    #: The Frobenius norm of what was dropped, as a share of the weight's.
    error: float


def separable(conv: nn.Conv2d, rank: int) -> Factored:
    """Depthwise then pointwise, with `rank` spatial filters for each input channel.

    At rank 1 this is MobileNet's K = M·Λ(b). At kernel height × width it is exact.
    """
    outputs, inputs = conv.weight.shape[:2]
    per_input = conv.weight.detach().flatten(2).transpose(0, 1)
    mixing, filters, rank, error = _truncated(per_input, rank)
    depthwise = _like(conv, inputs * rank, groups=inputs)
    pointwise = nn.Conv2d(inputs * rank, outputs, 1, bias=False)
    _fill(depthwise, filters)
    _fill(pointwise, mixing.transpose(0, 1), conv.bias)
    return Factored(nn.Sequential(depthwise, pointwise), rank, error)


def low_rank(layer: nn.Conv2d | nn.Linear, rank: int) -> Factored:
    """The same kind of layer with `rank` outputs, then a 1×1 mix back to the full width."""
    mixing, basis, rank, error = _truncated(layer.weight.detach().flatten(1), rank)
    first: nn.Conv2d | nn.Linear
    second: nn.Conv2d | nn.Linear
    if isinstance(layer, nn.Conv2d):
        first, second = _like(layer, rank), nn.Conv2d(rank, layer.out_channels, 1, bias=False)
    else:
        first = nn.Linear(layer.in_features, rank, bias=False)
        second = nn.Linear(rank, layer.out_features, bias=False)
    _fill(first, basis)
    _fill(second, mixing, layer.bias)
    return Factored(nn.Sequential(first, second), rank, error)


def rank_for_energy(layer: nn.Conv2d | nn.Linear, energy: float) -> int:
    """The fewest singular values whose squares add up to `energy` of the total."""
    squares = torch.linalg.svdvals(layer.weight.detach().flatten(1).double()) ** 2
    return min(int((squares.cumsum(0) < energy * squares.sum()).sum()) + 1, len(squares))


def _truncated(matrices: torch.Tensor, rank: int) -> tuple[torch.Tensor, torch.Tensor, int, float]:
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    rank = min(rank, values.shape[-1])
    error = values[..., rank:].norm() / values.norm().clamp_min(1e-30)
    # Both factors get the same scale, so that one learning rate suits both.
    root = values[..., :rank].sqrt()
    factors = left[..., :rank] * root[..., None, :], root[..., None] * right[..., :rank, :]
    return *factors, rank, float(error)


def _like(conv: Any, outputs: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(
        conv.in_channels,
        outputs,
        conv.kernel_size,
        conv.stride,
        conv.padding,
        conv.dilation,
        groups,
        bias=False,
        padding_mode=conv.padding_mode,
    )


def _fill(
    layer: nn.Conv2d | nn.Linear, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> None:
    layer.weight = nn.Parameter(weight.reshape(layer.weight.shape).float().contiguous())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
