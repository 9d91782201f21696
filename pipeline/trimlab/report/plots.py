"""Accuracy against latency and against size, with the Pareto front."""

import math
from collections.abc import Callable
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from trimlab.files import staged
from trimlab.records import Results, Row
from trimlab.report import wording
from trimlab.report.results import pareto_front

_LEGEND_ROWS = 28


def draw_plots(results: Results, latency_path: Path, size_path: Path) -> None:
    where = wording.conditions({**results.sitting.machine, "features": []})
    latency = _plot(results, lambda row: row.latency_ms, f"Latency in ms ({where})")
    packed = ", packed where there is a packed form" * any(r.packed_bytes for r in results.models)
    size = _plot(results, lambda r: (r.packed_bytes or r.size_bytes) / 1e6, f"Size in MB{packed}")
    for path, figure in ((latency_path, latency), (size_path, size)):
        with staged(path) as temporary:
            figure.savefig(temporary, dpi=110, bbox_inches="tight")


def _plot(results: Results, cost: Callable[[Row], float], title: str) -> Figure:
    """Points carry their row's number, and the legend the names, so that labels never collide."""
    rows, metric = results.models, results.budget.metric
    figure = Figure(figsize=(7.5, 5.2))
    axes = figure.subplots()
    points = [(cost(row), 100 * row.score("test", metric)) for row in rows]
    families = list(dict.fromkeys(_family(row) for row in rows))
    handles = []
    for number, (row, point) in enumerate(zip(rows, points, strict=True), 1):
        colour = colormaps["tab10"](families.index(_family(row)) % 10)
        chosen = row.name == results.best
        handles += axes.plot(
            *point,
            marker="s" if row.encoded else "o",
            linestyle="",
            markersize=12,
            color=colour,
            alpha=0.9,
            markeredgecolor="black" if chosen else "white",
            markeredgewidth=1.8 if chosen else 0.6,
            zorder=3 + number,
            label=f"{number}  {row.name}" + ("  (ship)" if chosen else ""),
        )
        style = {"ha": "center", "va": "center_baseline", "fontsize": 7, "weight": "bold"}
        axes.text(*point, str(number), style, color="white", zorder=3.5 + number)
    front = zip(*pareto_front(points), strict=True)
    front_line: list[Line2D] = axes.step(*front, where="post", color="0.6", label="Pareto front")
    axes.set_xscale("log")
    costs = [x for x, _ in points]
    axes.set_xlim(min(costs) / 1.5, max(costs) * 1.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.08)
    axes.set_xlabel(title, fontsize=9, parse_math=False)
    axes.set_ylabel(f"Test {wording.METRIC_NAMES[metric]}, %", fontsize=9)
    axes.set_title(results.study.data["name"], loc="left", parse_math=False)
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(
        handles=handles + front_line,
        loc="upper left",
        bbox_to_anchor=(1.01, 1.02),
        ncols=math.ceil((len(rows) + 1) / _LEGEND_ROWS),
        fontsize=8,
        markerscale=0.6,
        frameon=False,
    )
    return figure


def _family(row: Row) -> str:
    return row.name.replace("+", "-").partition("-")[0]
