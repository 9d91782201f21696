"""The sets of channels that can leave a network together, found with Torch-Pruning."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from trimlab.errors import UnsupportedError, gist
from trimlab.networks.network import Network, is_depthwise

#: Floats in an AVX-512 register.
ALIGN = 16


@dataclass(frozen=True)
class Channels:
    """Channels that are tied through the network. They go in whole blocks of `block`."""

    name: str
    block: int
    #: The magnitude of each block's weights.
    scores: torch.Tensor
    #: Takes the indices of the channels to remove.
    remove: Callable[[list[int]], None]
    #: The layers whose work shrinks with the set; twice, those that both read and write it.
    layers: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.scores) * self.block

    def unit(self, align: int = ALIGN) -> int:
        """The step between its allowed widths."""
        unit = math.lcm(self.block, align)
        return self.block if self.block > 1 and unit >= self.width else unit

    def keep_strongest(self, width: int) -> None:
        gone = self.scores.argsort(stable=True)[: max(0, self.width - width) // self.block, None]
        if len(gone):
            self.remove(sorted((gone * self.block + torch.arange(self.block)).flatten().tolist()))


@contextmanager
def prunable_channels(network: Network, norm: int) -> Iterator[list[Channels]]:
    """Every set but the classifier's outputs. Removals take full effect when the block ends."""
    network.requires_grad_(True)  # frozen layers leave no trace in the dependency graph
    heads = [_heads(name, m, norm) for name, m in network.body.named_modules() if _has_heads(m)]
    with _grouped_as_depthwise(network) as grouped:
        yield [*_coupled(network, norm, grouped), *heads]


@contextmanager
def cutting(network: Network, norm: int) -> Iterator[list[Channels]]:
    """`prunable_channels`, raising UnsupportedError if the removals break the network."""
    try:
        with prunable_channels(network, norm) as found:
            yield found
    except UnsupportedError:
        raise
    except Exception as error:  # its tracing fails in many ways
        raise UnsupportedError(f"Torch-Pruning cannot prune it: {gist(error)}") from None
    if not network.runs():
        raise UnsupportedError(f"{network.title} no longer runs once its channels are removed")


def _coupled(network: Network, norm: int, grouped: dict[nn.Module, nn.Conv2d]) -> list[Channels]:
    from trimlab.networks.dependencies import Graph, magnitudes

    with warnings.catch_warnings(action="ignore"), torch.enable_grad():
        graph = Graph().build_dependency(network, (network.example(2),), verbose=False)
    layers = network.layers()
    names = {layer: name for name, layer in layers.items()}
    found, seen = [], set()
    *hidden, classifier = layers.values()
    for name, root in zip(layers, hidden, strict=False):
        # A depthwise layer only passes on the channels of the layers before it.
        if root in seen or root not in graph.module2node or is_depthwise(root):
            continue
        width = len(root.weight)
        group = graph.tied_to(root, list(range(width)))
        members = [item.dep.target for item in group]
        makers = {
            i.dep.target.module for i in group if graph.is_out_channel_pruning_fn(i.dep.handler)
        }
        seen |= makers
        blocks = {_group_width(grouped[m.module]) for m in members if m.module in grouped}
        block = max(blocks, default=1)
        if classifier in makers or graph.rigid & {*members} or len(blocks) > 1 or width % block:
            continue
        scores = magnitudes(group, norm).view(-1, block).mean(1)
        touched = [names[member.module] for member in members if member.module in names]
        found.append(Channels(name, block, scores, partial(graph.remove, root), touched))
    return found


@contextmanager
def _grouped_as_depthwise(network: Network) -> Iterator[dict[nn.Module, nn.Conv2d]]:
    """Let grouped convolutions lose whole groups, which keeps their kernels fast.

    Torch-Pruning would thin every group instead. A depthwise stand-in ties inputs to outputs
    as whole groups do, and its bias carries the channel numbers through the pruning.
    """
    stand_ins: dict[nn.Module, nn.Conv2d] = {}
    paths = {}
    for path, conv in list(network.body.named_modules()):
        if (
            type(conv) is not nn.Conv2d
            or not 1 < conv.groups < conv.in_channels == conv.out_channels
        ):
            continue
        width = conv.out_channels
        shape: Any = conv.kernel_size, conv.stride, conv.padding, conv.dilation
        stand_in = nn.Conv2d(width, width, *shape, groups=width)  # type: ignore[misc]
        stand_in.weight.data = conv.weight.detach().abs().sum(1, keepdim=True)
        stand_in.bias = nn.Parameter(torch.arange(width, dtype=torch.float32))
        stand_ins[stand_in], paths[stand_in] = conv, path
        network.body.set_submodule(path, stand_in)
    yield stand_ins
    for stand_in, path in paths.items():
        conv, kept = stand_ins[stand_in], stand_in.get_parameter("bias").long()
        conv.groups = len(kept) // _group_width(conv)
        conv.in_channels = conv.out_channels = len(kept)
        conv.weight = nn.Parameter(conv.weight.detach()[kept])
        if conv.bias is not None:
            conv.bias = nn.Parameter(conv.bias.detach()[kept])
        network.body.set_submodule(path, conv)


def _group_width(conv: nn.Conv2d) -> int:
    return conv.weight.shape[1]


def _has_heads(module: nn.Module) -> bool:
    from timm.layers import Attention

    return type(module) is Attention and module.gate is None and type(module.norm) is nn.Identity


def _heads(name: str, attention: Any, norm: int) -> Channels:
    import torch_pruning as tp

    def remove(indices: list[int]) -> None:
        rows = [part * attention.attn_dim + index for part in range(3) for index in indices]
        tp.prune_linear_out_channels(attention.qkv, rows)
        tp.prune_linear_in_channels(attention.proj, indices)
        attention.attn_dim -= len(indices)
        attention.num_heads = attention.attn_dim // attention.head_dim

    weights = attention.qkv.weight.detach().view(3, attention.num_heads, -1)
    scores = weights.abs().pow(norm).mean((0, 2))
    return Channels(name, attention.head_dim, scores, remove, [f"{name}.qkv", f"{name}.proj"])
