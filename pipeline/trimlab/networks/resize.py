"""Let a network take fewer pixels."""

import math
from contextlib import ExitStack
from typing import Any

import torch.nn.functional as F
from torch import nn

from trimlab.errors import UnsupportedError, gist
from trimlab.networks.network import Network
from trimlab.networks.zoo import scaled_side


def shrink_input(network: Network, scale: float) -> None:
    side = scaled_side(network.resolution, scale)
    body: Any = network.body
    convolutions = network.calls(nn.Conv2d)
    if hasattr(body, "set_input_size"):  # timm's transformers resample their positions
        patch = convolutions[0].layer.stride[0]
        side = patch * max(1, round(side / patch))
        try:
            body.set_input_size(img_size=(side, side))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UnsupportedError(f"it cannot take {side} pixels: {gist(error)}") from None
    if side >= network.resolution:
        raise UnsupportedError(f"scale {scale} leaves it {side} pixels; lower the scale")
    network.see_at(side)
    channels = convolutions[-1].layer.out_channels if convolutions else network.mean.numel()
    if not _fit_flattened_head(network, channels):
        raise UnsupportedError(f"{network.title} does not run on {side} pixels")


def _fit_flattened_head(network: Network, channels: int) -> bool:
    """Resample a linear layer that reads a flattened map. Returns whether the network runs."""

    def fit(layer: Any, inputs: tuple) -> None:
        features = inputs[0].shape[-1]
        old, new = (math.isqrt(count // channels) for count in (layer.in_features, features))
        if old != new and channels * old**2 == layer.in_features:
            maps = layer.weight.detach().view(-1, channels, old, old)
            weight = F.adaptive_avg_pool2d(maps, new).flatten(1) * (old / new) ** 2
            layer.weight, layer.in_features = nn.Parameter(weight), weight.shape[1]

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(fit))
        return network.runs()
