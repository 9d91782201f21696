"""A chart's axes: the range, the ticks, and where a value falls."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

_MOST_TICKS = 6
_PADDING = 0.06


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end; values beyond are held at the edge."""
        scale = math.log if self.log else float
        value = min(max(value, self.low), self.high)
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear(title: str, values: Iterable[float], label: Callable[[float], str]) -> Axis:
    low, *_, high = sorted(2 * list(values))
    room = (high - low) * _PADDING or abs(high) / 100 or 1
    low, high = low - room, high + room
    unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(unit * m for m in (1, 2, 5, 10) if (high - low) / (unit * m) <= _MOST_TICKS)
    ticks = (n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(title, low, high, {tick: label(round(tick, 12)) for tick in ticks})


def logarithmic(title: str, values: Iterable[float], label: Callable[[float], str]) -> Axis:
    low, *_, high = sorted(2 * list(values))
    room = max((high / low) ** _PADDING, 1.15)
    low, high = low / room, high * room
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 2, 5), (1, 3), (1,)):
        ticks = [t for p in powers for m in multiples if low <= (t := m * 10.0**p) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    if len(ticks) < 3 and high < 10 * low:
        ticks = [tick for tick in linear(title, (low, high), label).ticks if low <= tick <= high]
    return Axis(title, low, high, {tick: label(float(f"{tick:.6g}")) for tick in ticks}, log=True)


def categories(title: str, names: Sequence[str]) -> Axis:
    """Each name stands at its index."""
    return Axis(title, -0.5, len(names) - 0.5, {float(n): name for n, name in enumerate(names)})
