"""Torch-Pruning's graph of which channels depend on which. It takes seconds to import."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch_pruning as tp
from torch import nn

_TYPE = tp.ops.OPTYPE
# Layers that mix or address channels by position: removing one changes what the others mean.
_RIGID_TYPES = {
    _TYPE[name] for name in ("LN", "GN", "MHA", "LSTM", "EMBED", "SPLIT", "UNBIND", "OUTPUT")
}
_RIGID_OPERATIONS = re.compile(
    "bmm|attention|softmax|transpose|stack|convolution|(layer|group|rms)norm"
)


class Graph(tp.DependencyGraph):
    """Stops at rigid nodes. Groups that reach one are dropped anyway, and Torch-Pruning may fail,
    or never end, when it follows indices through them."""

    def _build_dependency(self, module2node: dict[Any, Any]) -> None:
        super()._build_dependency(module2node)
        self.rigid = set(filter(_is_rigid, module2node.values()))
        for node in self.rigid:
            node.dependencies = []
            if node.type in (_TYPE.RESHAPE, _TYPE.SLICE):
                node.type = _TYPE.ELEMENTWISE

    def tied_to(self, root: nn.Module, indices: list[int]) -> tp.Group:
        """All that goes with these output channels of `root`."""
        prune = self.get_pruner_of_module(root).prune_out_channels
        return self.get_pruning_group(root, prune, indices)

    def remove(self, root: nn.Module, indices: list[int]) -> None:
        self.tied_to(root, indices).prune()


def magnitudes(group: tp.Group, norm: int) -> torch.Tensor:
    """Of all the tied weights, not the filters alone: after batch norm their scale means little."""
    return tp.importance.GroupMagnitudeImportance(p=norm, normalizer=None)(group)


def _is_rigid(node: Any) -> bool:
    module = node.module
    if isinstance(module, nn.Conv2d):
        return module.groups > 1 and not module.groups == module.in_channels == module.out_channels
    if node.type in _RIGID_TYPES or isinstance(module, nn.modules.conv._ConvNd):
        return True
    if node.type == _TYPE.PARAMETER:
        return module.ndim != 1
    if node.type in (_TYPE.RESHAPE, _TYPE.SLICE):
        before, after = node.grad_fn._saved_self_sym_sizes, node.grad_fn._input_metadata[0].shape
        keeps = tuple(before[:2]) == tuple(after[:2])
        return not (keeps or (node.type == _TYPE.RESHAPE and _is_plain_reshape(before, after)))
    # What is left are functional calls, which Torch-Pruning takes to be element-wise.
    elementwise = node.type == _TYPE.ELEMENTWISE and node.grad_fn is not None
    return elementwise and bool(_RIGID_OPERATIONS.search(node.grad_fn.name().lower()))


def _is_plain_reshape(before: Sequence[int], after: Sequence[int]) -> bool:
    flattens = len(after) == 2 and before[0] == after[0]
    broadcasts = len(before) == 1
    # A linear layer over tokens folds them into the batch, and back.
    folds = 2 in (len(before), len(after)) and before[-1] == after[-1]
    return flattens or broadcasts or folds
