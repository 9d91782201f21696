"""A chart as a picture, for the Markdown page and for wandb."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from trimlab.files import staged
from trimlab.report.blocks import Chart, Point
from trimlab.report.wording import short

_INCHES, _FRAME = (10.0, 5.4), (0.075, 0.1, 0.6, 0.82)
#: The frame's size in typographic points.
_WIDTH, _HEIGHT = (72 * inches * share for inches, share in zip(_INCHES, _FRAME[2:], strict=True))
_MOST_NAMED, _LONGEST_NAME = 18, 43
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.edgecolor": "0.75",
    "text.color": "0.15",
}

Box = tuple[float, float, float, float]


def draw(chart: Chart, path: Path) -> None:
    with rc_context(_STYLE), staged(path) as temporary:
        figure = Figure(figsize=_INCHES)
        axes = figure.add_axes(_FRAME, xlim=(0, _WIDTH), ylim=(0, _HEIGHT))
        _frame(axes, chart)
        _marks(axes, chart)
        for point, x, y in number_places(chart):
            weight = "bold" if point.notable else "normal"
            axes.text(x, y, str(point.number), size=7.5, weight=weight, ha="center", va="center")
        _key(figure, chart)
        figure.savefig(temporary, dpi=120)


def number_places(chart: Chart) -> Iterator[tuple[Point, float, float]]:
    """Beside its point, clear of other points and numbers. A number with no room is left out."""
    spots = [(point, *_place(chart, point.x, point.y)) for point in chart.points]
    taken: list[Box] = [(x, y, 3, 3) for _, x, y in spots]
    for point, x, y in sorted(spots, key=lambda spot: (not spot[0].chosen, not spot[0].notable)):
        across, up = 2.7 * len(str(point.number)), 4.0
        for gap in (7.5, 11) if point.chosen else (3.5, 7) if point.notable else (3.5,):
            sides = ((-1, 0.7), (1, 0.7), (-1, -0.7), (1, -0.7), (-1, 0), (1, 0), (0, 1), (0, -1))
            boxes = [(x + i * (across + gap), y + j * (up + gap), across, up) for i, j in sides]
            if free := next((box for box in boxes if not _collides(box, taken)), None):
                taken.append(free)
                yield point, free[0], free[1]
                break


def _collides(box: Box, others: Sequence[Box]) -> bool:
    x, y, across, up = box
    return any(abs(x - a) < across + w and abs(y - b) < up + h for a, b, w, h in others)


def _place(chart: Chart, x: float, y: float) -> tuple[float, float]:
    return _WIDTH * chart.x.share(x), _HEIGHT * chart.y.share(y)


def _frame(axes: Axes, chart: Chart) -> None:
    for side, axis, length in ((axes.xaxis, chart.x, _WIDTH), (axes.yaxis, chart.y, _HEIGHT)):
        side.set_ticks([length * axis.share(tick) for tick in axis.ticks], [*axis.ticks.values()])
        side.set_label_text(axis.title)
    axes.set_title(chart.title, loc="left", size=12, y=1.01)
    axes.tick_params(length=0, pad=5)
    axes.grid(color="0.93")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _marks(axes: Axes, chart: Chart) -> None:
    for line in chart.lines:
        path = zip(*(_place(chart, *corner) for corner in line.path), strict=True)
        axes.plot(*path, color=line.colour, linestyle="--" if line.dashed else "-", linewidth=1.1)
    for point in chart.points:
        style: Any = {"color": point.colour, "clip_on": False}
        for bar in point.bars:
            ends = zip(*(_place(chart, *end) for end in bar), strict=True)
            axes.plot(*ends, linewidth=0.9, alpha=0.3, **style)
        x, y = _place(chart, point.x, point.y)
        marker = "s" if point.square else "o"
        axes.plot(x, y, marker, ms=6.5, mec="white", mew=0.6, zorder=3 + point.notable, **style)
        if point.chosen:
            axes.plot(x, y, "o", ms=13, mfc="none", mec="black", zorder=5)


def _key(figure: Figure, chart: Chart) -> None:
    left = _FRAME[0] + _FRAME[2] + 0.015
    dots = [Line2D([], [], marker="o", linestyle="", color=c) for c in chart.legend.values()]
    figure.legend(
        dots,
        [short(name, _LONGEST_NAME // 3) for name in chart.legend],
        loc="lower left",
        bbox_to_anchor=(left - 0.008, _FRAME[1] - 0.01),
        ncols=2,
        frameon=False,
        handletextpad=0.1,
    )
    notable = sorted((p for p in chart.points if p.notable), key=lambda p: not p.chosen)
    for line, point in enumerate(sorted(notable[:_MOST_NAMED], key=lambda p: -p.y)):
        y = _FRAME[1] + _FRAME[3] - 0.02 - 0.034 * line
        mark = " (ship)" * point.chosen
        name = short(point.name, _LONGEST_NAME - len(mark)) + mark
        figure.text(left + 0.022, y, str(point.number), size=8, weight="bold", ha="right")
        figure.text(left + 0.03, y, name, size=8)
