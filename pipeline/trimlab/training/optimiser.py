"""Muon for the hidden weight matrices and AdamW for the rest, or AdamW for all."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import nn

from trimlab.networks.network import Network
from trimlab.training.schedule import Schedule

WARM_UP = 0.05
MOMENTUM = 0.95
_FIRST_LAYER_SHARE = 0.05
_NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)]


class Optimiser:
    """timm's and torch's Muon always orthogonalise in bfloat16, which takes most of each step
    on a CPU without hardware for it. This one calls timm's kernel with the `dtype` that suits."""

    def __init__(
        self,
        network: Network,
        extra: Iterable[nn.Parameter],
        schedule: Schedule,
        dtype: torch.dtype,
    ) -> None:
        self.weight_decay, self.dtype = schedule.weight_decay, dtype
        parameters = [*network.parameters(), *extra]
        classifier = {*network.classifier().parameters()}
        matrices = [
            weight
            for weight in parameters
            if weight not in classifier and weight.ndim in (2, 4) and min(weight.shape[:2]) > 3
        ]
        muon = schedule.optimiser == "muon"
        # Pretrained early layers are general and easily spoilt, so the rate rises with depth.
        graded = network.fresh_from_pretraining and not muon
        pace = 2 if muon or graded else 1
        self.lr = schedule.lr or pace * _fine_tuning_rate(network, matrices or parameters)
        self.momenta = {weight: torch.zeros_like(weight) for weight in matrices if muon}
        first, decayed = _FIRST_LAYER_SHARE if graded else 1, {*matrices}
        alike = defaultdict(list)
        for depth, parameter in enumerate(parameters, 1):
            if parameter not in self.momenta:
                peak = self.lr * first ** (1 - depth / len(parameters))
                alike[peak, self.weight_decay * (parameter in decayed)].append(parameter)
        groups = [
            {"params": members, "peak": peak, "weight_decay": decay}
            for (peak, decay), members in alike.items()
        ]
        betas = (0.9, 0.95 if muon else 0.999)
        self.adam = torch.optim.AdamW(groups, betas=betas, fused=True)
        # AdamW would make these at its first step: too late to resume into.
        for parameter in (parameter for members in alike.values() for parameter in members):
            self.adam.state[parameter] = {
                "step": parameter.new_zeros(()),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def state(self) -> list[torch.Tensor]:
        moments = (tensor for entry in self.adam.state.values() for tensor in entry.values())
        return [*self.momenta.values(), *moments]

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """Update and clear the gradients. The rate warms up, then falls linearly to zero."""
        from timm.optim.muon import zeropower_via_newtonschulz

        share = min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * share
        self.adam.step()
        self.adam.zero_grad()
        lr = self.lr * share
        for weight, momentum in self.momenta.items():
            if weight.grad is None:
                continue
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            update = weight.grad.lerp_(momentum, MOMENTUM).flatten(1)
            update = zeropower_via_newtonschulz(update, 5, _NEWTON_SCHULZ, dtype=self.dtype)
            # This scale matches AdamW's step size, so that both share one rate.
            scale = 0.2 * max(update.shape) ** 0.5
            weight.mul_(1 - lr * self.weight_decay)
            weight.add_(update.reshape(weight.shape), alpha=-lr * scale)
            weight.grad = None


def _fine_tuning_rate(network: Network, weights: list[nn.Parameter]) -> float:
    """In proportion to the weights, whose size differs tenfold among pretraining recipes."""
    size = torch.stack([weight.detach().square().mean().sqrt() for weight in weights]).median()
    # Batch norm absorbs large steps; networks without it forget what they knew.
    robust = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    return float(size) * (0.01 if robust else 0.003)
