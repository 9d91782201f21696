"""Structured magnitude pruning (Li et al. 2017)."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field

from trimlab.errors import UnsupportedError, listed
from trimlab.networks.channels import ALIGN, Channels, cutting, prunable_channels
from trimlab.networks.cost import count_macs
from trimlab.networks.network import Network
from trimlab.options import Count, Fraction
from trimlab.records import CHANNELS_KEPT
from trimlab.steps.base import Context, Rival, Trained
from trimlab.training.schedule import Situation


@dataclass(frozen=True, kw_only=True)
class Prune(Trained):
    """Remove the channels whose weights have the smallest norm, then fine-tune."""

    headline = "ratio"
    spread: ClassVar = {"ratio": (0.25, 0.5, 0.75)}

    ratio: Fraction = 0.5
    norm: Literal[1, 2] = 1
    ranking: Literal["uniform", "global", "random"] = "uniform"
    #: More than one prunes gradually, and shares the epochs among the rounds.
    rounds: Annotated[int, Field(ge=1, le=100)] = 1
    #: Kept widths are multiples of this, or half of it.
    align: Count = ALIGN

    def resolve(self, situation: Situation) -> Self:
        return super().resolve(replace(situation, cut=True))

    def controls(self, before: Network, after: Network, epochs: float) -> list[Rival]:
        if self.scratch or self.ranking == "random":
            return []
        # Liu et al. 2019: as many multiply-adds as the baseline's training and the fine-tuning.
        equal = round((self.epochs or 0) + epochs * count_macs(before) / count_macs(after))
        return [
            Rival("its shape from scratch, for equal compute", {"scratch": True, "epochs": equal}),
            Rival("random channels in place of the weakest", {"ranking": "random"}),
        ]

    def reshape(self, network: Network) -> Network:
        before = self._widths(network)
        if self._cut(network, self.ratio, before) == before:
            raise UnsupportedError(
                f"ratio {self.ratio} removes no channel when widths are multiples of "
                f"{self.align}; raise prune.ratio or lower prune.align"
            )
        return network

    def apply(self, network: Network, context: Context) -> Network:
        before = after = self._widths(network)
        macs = count_macs(network)
        rounds = 1 if self.scratch else self.rounds
        each = replace(self, epochs=(self.epochs or 0) / rounds)
        for done in range(1, rounds + 1):
            after = self._cut(network, self.ratio * done / rounds, before)
            each.recover(network, context)
        achieved = 1 - sum(after.values()) / sum(before.values())
        context.log.figures["achieved_ratio"] = achieved
        saved = 1 - count_macs(network) / macs
        context.log.notes.append(
            f"Removed {achieved:.1%} of the prunable channels: {saved:.1%} of the MACs."
        )
        if whole := [name for name in before if after[name] == before[name]]:
            context.log.notes.append(f"Left whole, with align={self.align}: {listed(whole)}.")
        context.log.tables[CHANNELS_KEPT] = [
            {"layer": name, "before": before[name], "after": after[name]} for name in before
        ]
        return network

    def _widths(self, network: Network) -> dict[str, int]:
        """The sets of channels that can be pruned. Should cutting them all break the network,
        which may hold a width in its code, each is tried alone."""
        with prunable_channels(network, self.norm) as found:
            widths = {channels.name: channels.width for channels in found}
        if not self._survives(network, widths):
            widths = {k: v for k, v in widths.items() if self._survives(network, {k: v})}
        if not widths:
            raise UnsupportedError(f"{network.title} has no channels that can be removed safely")
        return widths

    def _survives(self, network: Network, widths: dict[str, int]) -> bool:
        try:
            self._cut(network.copy(), self.ratio, widths)
        except UnsupportedError:
            return False
        return True

    def _cut(self, network: Network, ratio: float, original: dict[str, int]) -> dict[str, int]:
        """Prune until `ratio` of the `original` widths is gone, and return the widths left."""
        left = dict(original)
        with cutting(network, self.norm) as found:
            found = [channels for channels in found if channels.name in original]
            for channels, wanted in zip(found, self._wanted(found, ratio, original), strict=True):
                left[channels.name] = kept = self.aligned(channels, wanted)
                if self.ranking == "random":
                    channels.scores.uniform_()
                channels.keep_strongest(kept)
        return left

    def _wanted(self, found: list[Channels], ratio: float, original: dict[str, int]) -> list[float]:
        if self.ranking != "global":
            return [original[channels.name] * (1 - ratio) for channels in found]
        # Each against its own layer's mean: batch norm makes the layers' scales arbitrary.
        scores = [(c.scores / c.scores.mean()).repeat_interleave(c.block) for c in found]
        ranks = torch.cat(scores).argsort(descending=True, stable=True).argsort()
        kept = ranks < sum(original.values()) * (1 - ratio)
        return [float(layer.sum()) for layer in kept.split([c.width for c in found])]

    def aligned(self, channels: Channels, wanted: float) -> int:
        """The nearest allowed width; the narrower of two as near. Never none."""
        unit = channels.unit(self.align)
        # Below one full vector, half a vector is still faster.
        half = [unit // 2] if channels.block == 1 and 0 < unit // 2 < channels.width else []
        allowed = [*half, *range(unit, channels.width, unit), channels.width]
        return min(allowed, key=lambda width: round(abs(width - wanted), 6))
