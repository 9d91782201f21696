"""Unstructured magnitude pruning: the first stage of Deep Compression (Han et al. 2016)."""

from dataclasses import dataclass
from typing import Literal

from trimlab.errors import UnsupportedError
from trimlab.networks.network import Network
from trimlab.options import Fraction, NonNegative
from trimlab.steps.base import Context, Trained
from trimlab.training.sparsity import GradualPruning, weights_of


@dataclass(frozen=True, kw_only=True)
class Sparsify(Trained):
    """Train with a penalty on the weights while the smallest are set to zero, then fine-tune."""

    headline = "sparsity"
    effort = 1.0

    sparsity: Fraction = 0.87
    penalty: NonNegative = 1e-6
    norm: Literal[1, 2] = 1

    def unused(self) -> set[str]:
        return super().unused() | (set() if self.penalty else {"norm"})

    def reshape(self, network: Network) -> Network:
        if not weights_of(network):
            raise UnsupportedError(f"{network.title} has no convolution or linear layer")
        network.constraint = "sparse"
        return network

    def apply(self, network: Network, context: Context) -> Network:
        pruning = GradualPruning(network, self.sparsity, self.penalty, self.norm)
        self.recover(network, context, [pruning])
        pruning.after_step(1.0)  # with no epochs, this is all the pruning there is
        weights = weights_of(network)
        zeros = sum(int((w == 0).sum()) for w in weights) / sum(w.numel() for w in weights)
        context.log.figures["sparsity"] = zeros
        context.log.notes.append(f"{zeros:.1%} of the weights are zero.")
        return self.reshape(network)
