"""Parameters and multiply-adds. A MAC is one multiply-add of a convolution or a linear layer."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from trimlab.networks.network import Call, Network, is_depthwise


@dataclass(frozen=True)
class LayerCost:
    name: str
    kind: str
    output: str
    params: int
    macs: int


def count_params(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count_macs(network: Network) -> int:
    # The counter hooks the gradient of any trainable tensor that is passed between modules.
    frozen = network.copy().requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        frozen.probe()
    flops = counter.get_flop_counts().get("Global", {})
    aten = torch.ops.aten
    return sum(flops.get(op, 0) for op in (aten.convolution, aten.addmm, aten.mm)) // 2


def layer_costs(network: Network) -> list[LayerCost]:
    return [
        LayerCost(
            call.name,
            _kind(call.layer),
            "×".join(map(str, call.output_shape[1:])),
            count_params(call.layer),
            call_macs(call),
        )
        for call in network.calls(nn.Conv2d, nn.Linear)
    ]


def call_macs(call: Call) -> int:
    return call.output_shape.numel() * call.layer.weight[0].numel()


def _kind(layer: nn.Conv2d | nn.Linear) -> str:
    if isinstance(layer, nn.Linear):
        return "linear"
    form = "depthwise" if is_depthwise(layer) else "grouped" if layer.groups > 1 else "conv"
    return f"{form} {layer.kernel_size[0]}×{layer.kernel_size[1]}"
