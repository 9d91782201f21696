"""Hooks that make weights zero, and keep them so."""

import torch
from torch import nn

from trimlab.networks.network import Network
from trimlab.training.loop import Hook


def weights_of(network: Network) -> list[nn.Parameter]:
    return [m.weight for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)]  # type: ignore[misc]


class KeepZeros(Hook):
    def __init__(self, network: Network) -> None:
        self.masks = {weight: weight != 0 for weight in weights_of(network)}

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        for weight, mask in self.masks.items():
            self.masks[weight] = mask = mask.to(weight.device)
            weight.mul_(mask)


class GradualPruning(KeepZeros):
    """Penalise the weights and remove the smallest, on Zhu and Gupta's cubic ramp. Once the ramp
    ends, the penalty stops and the rest of the run fine-tunes what is left."""

    RAMP = 0.6  # of the run
    ROUNDS = 40

    def __init__(self, network: Network, sparsity: float, penalty: float, norm: int) -> None:
        super().__init__(network)
        self.sparsity, self.strength, self.norm = sparsity, penalty, norm
        self.rounds_done = torch.tensor(0)

    def penalty(self) -> torch.Tensor | float:
        if self.rounds_done == self.ROUNDS or not self.strength:
            return 0.0
        return self.strength * sum(weight.abs().pow(self.norm).sum() for weight in self.masks)

    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        due = min(self.ROUNDS, int(progress / self.RAMP * self.ROUNDS))
        if due > self.rounds_done:
            self.rounds_done.fill_(due)
            self._prune(self.sparsity * (1 - (1 - due / self.ROUNDS) ** 3))
            super().after_step(progress)

    def state(self) -> list[torch.Tensor]:
        return [self.rounds_done, *self.masks.values()]

    @torch.no_grad()
    def _prune(self, sparsity: float) -> None:
        scores = {weight: _relative_magnitude(weight) for weight in self.masks}
        everything = torch.cat([score.flatten() for score in scores.values()])
        threshold = everything.kthvalue(max(1, round(sparsity * len(everything)))).values
        # A layer's largest weight scores 1, and always stays.
        self.masks = {w: (score > threshold) | (score >= 1) for w, score in scores.items()}


def _relative_magnitude(weight: torch.Tensor) -> torch.Tensor:
    """Each square over the sum of the squares not below it (Lee et al. 2021). Raw magnitudes
    cannot be ranked across layers, since batch norm makes each layer's scale arbitrary."""
    squares, order = weight.flatten().square().sort(descending=True)
    scores = squares / squares.cumsum(0).clamp_min(1e-30)
    return torch.empty_like(scores).scatter_(0, order, scores).view(weight.shape)
