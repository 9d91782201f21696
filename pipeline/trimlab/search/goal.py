"""What the search is after, and how much a candidate promises towards it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import NormalDist, fmean

from trimlab.search.forecast import Outlook
from trimlab.search.ledger import Candidate, Cost

# int8 can cost accuracy, so it has to win by more than the noise of a rough timing.
_INT8_HANDICAP = 1.03
_NEAR_MISS = 0.15  # in the logarithm of the error
_NORMAL = NormalDist()
_STEPS_BETWEEN = 4


def filled_in(levels: Sequence[float]) -> list[float]:
    """With even steps between each two, so that a model which lands between them counts too."""
    steps = [
        low + (high - low) * step / _STEPS_BETWEEN
        for low, high in pairwise(levels)
        for step in range(_STEPS_BETWEEN)
    ]
    return [*steps, *levels[-1:]]


@dataclass(frozen=True)
class Standing:
    """A finished row."""

    name: str
    cost: Cost
    #: On validation images, with the allowance for having been picked.
    error: float
    #: That allowance, which the next finalist is likely to pay too.
    luck: float = 0.0


@dataclass(frozen=True)
class Goal:
    """The fastest model within each of `errors`; the most accurate, if there are none."""

    errors: tuple[float, ...]
    time: float = math.inf
    size_bytes: float = math.inf
    #: As in `forecast`.
    floor: float = 0.0

    def overrun(self, cost: Cost) -> float:
        """1 for a cost within the limits, and more beyond them."""
        return max(1, cost.time / self.time, cost.size_bytes / self.size_bytes)

    def cost_of(self, candidate: Candidate) -> Cost:
        """Of its better file."""
        plain, int8 = candidate.plain, candidate.int8
        if int8 is None:
            return plain
        ranks = (self.overrun(int8), int8.time * _INT8_HANDICAP), (self.overrun(plain), plain.time)
        return int8 if ranks[0] < ranks[1] else plain

    def promise_over(self, standings: Sequence[Standing]) -> Callable[[Cost, Outlook], float]:
        """The expected improvement on the best of them, in the logarithm of time or error."""
        within = [row for row in standings if self.overrun(row.cost) == 1]
        if not self.errors:
            return partial(self._more_accurate, min((row.error for row in within), default=1.0))
        luck = fmean([row.luck for row in standings if row.luck] or [0])
        # With no row to beat, any that is within the error is a gain.
        front = [
            (min((r.cost.time for r in within if r.error <= error), default=math.e), error - luck)
            for error in self.errors
        ]
        return partial(self._ahead_of, front)

    def _more_accurate(self, error: float, _: Cost, outlook: Outlook) -> float:
        lead = self._lead(error, outlook)
        return outlook.spread * (lead * _NORMAL.cdf(lead) + _NORMAL.pdf(lead))

    def _ahead_of(
        self, front: Sequence[tuple[float, float]], cost: Cost, outlook: Outlook
    ) -> float:
        """Summed over the errors, so it is largest in the front's widest gap."""
        gains = [self._faster(time, error, cost, outlook) for time, error in front]
        return sum(gain for gain in gains if gain > 0) or max(gains)

    def _faster(self, time: float, error: float, cost: Cost, outlook: Outlook) -> float:
        lead, gain = self._lead(error, outlook), math.log(time / cost.time)
        # Where nothing looks likely, the forecast may be wrong: the nearest miss ranks first.
        miss = max(-lead * outlook.spread, 0)
        chance = 0.98 * _NORMAL.cdf(lead) + 0.02 * math.exp(-miss / _NEAR_MISS)
        return chance * gain if gain > 0 else gain / chance

    def _lead(self, error: float, outlook: Outlook) -> float:
        return (math.log(max(error, 0) + self.floor) - outlook.mean) / outlook.spread
