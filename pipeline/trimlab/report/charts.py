"""What each chart shows. The web page and the pictures draw the same charts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, pairwise

import numpy as np

from trimlab.records import CORE_METHODS
from trimlab.report import axes, wording
from trimlab.report.blocks import Chart, Charts, Line, Point
from trimlab.report.comparison import Comparison, Recipe
from trimlab.report.results import pareto_front
from trimlab.report.sweeps import Sweep, is_number, setting_text

PLOTS = LATENCY_PLOT, SIZE_PLOT, MACS_PLOT = (
    "accuracy-latency.png",
    "accuracy-size.png",
    "macs-speedup.png",
)
_COLOURS = (
    *("#2a6fbb", "#e07b1a", "#2b9667", "#c2457f", "#7d5bc4"),
    *("#1ba3b8", "#94613c", "#a8a01d", "#d1403b", "#f092b8"),
)
_DARK, _GREY = "#3d4652", "#a2aab5"
#: A model this far below the lower quartile would squash the others into a line.
_OUTLIER = 0.15
_MOST_EPOCH_POINTS = 40


def trade_offs(comparison: Comparison) -> Charts:
    def stored_bytes(recipe: Recipe) -> float:
        return recipe.mean("packed_bytes") or recipe.mean("size_bytes")

    recipes = comparison.recipes
    latency = [
        replace(point, x_interval=recipe.interval("latency_interval_ms"))
        for recipe, point in zip(
            recipes, _points(comparison, recipes, lambda r: r.mean("latency_ms")), strict=True
        )
    ]
    size = _points(comparison, recipes, stored_bytes)
    packed = ", packed where there is a packed form" * any(r.first.packed_bytes for r in recipes)
    latency_axis = axes.logarithmic("Latency", (p.x for p in latency), _milliseconds)
    size_axis = axes.logarithmic(f"File size{packed}", (p.x for p in size), _bytes)
    charts = [
        _trade_off(comparison, "latency", latency, latency_axis, LATENCY_PLOT),
        _trade_off(comparison, "size", size, size_axis, SIZE_PLOT),
    ]
    caption = (
        "Up and to the left is better. The steps are the Pareto front, and the dashed line is the "
        "baseline. Bars are 95% intervals: of the latency, and of the change from the baseline. "
        "Squares are encoded files, such as int8; a ring marks the model to ship."
    )
    if below := sum(point.y < charts[0].y.low for point in latency):
        caption += f" The lower edge holds {wording.plural(below, 'model')} from further down."
    return Charts(charts, caption)


def macs_against_time(comparison: Comparison) -> Chart:
    recipes = comparison.recipes
    points = [
        replace(point, y=recipe.mean("speedup"), y_interval=None)
        for recipe, point in zip(
            recipes, _points(comparison, recipes, lambda r: r.fewer_macs), strict=True
        )
    ]
    x = axes.logarithmic("Fewer MACs", (point.x for point in points), "{:g}×".format)
    y = axes.logarithmic("Speed-up", (point.y for point in points), "{:g}×".format)
    ends = max(x.low, y.low), min(x.high, y.high)
    lines = [Line([(end, end) for end in ends], _GREY, dashed=True)]
    title = "MACs saved against time saved"
    return Chart(title, x, y, points, lines, _legend(comparison, recipes), MACS_PLOT)


def against_setting(comparison: Comparison, sweep: Sweep) -> Chart:
    recipes = [recipe for series in sweep.series for recipe in series]
    values = [sweep.values[recipe] for recipe in recipes]
    if all(map(is_number, values)):
        wide = min(values) > 0 and max(values) >= 30 * min(values)
        x = (axes.logarithmic if wide else axes.linear)(sweep.key, values, "{:g}".format)
    else:
        names = sorted(set(map(setting_text, values)))
        x = axes.categories(sweep.key, names)
        values = [names.index(setting_text(value)) for value in values]
    place = dict(zip(recipes, values, strict=True))
    points = [replace(p, notable=False) for p in _points(comparison, recipes, place.__getitem__)]
    lines = [
        Line(sorted((place[r], r.score("test")) for r in series), _GREY) for series in sweep.series
    ]
    y = _accuracy_axis(comparison, points)
    return Chart(f"Accuracy against {sweep.key}", x, y, points, lines, _legend(comparison, recipes))


def training_curves(comparison: Comparison, recipes: Sequence[Recipe]) -> Chart:
    families = _colours(comparison)
    # The first curve of a family keeps its colour from the other charts.
    firsts = {families[_family(comparison, recipe)]: recipe for recipe in reversed(recipes)}
    kept = {recipe: colour for colour, recipe in firsts.items()}
    spare = cycle([colour for colour in reversed(_COLOURS) if colour not in firsts] or _COLOURS)
    points, lines, legend = [], [], {}
    for recipe in recipes:
        colour = kept.get(recipe) or next(spare)
        seeds = zip(*(row.log.curve for row in recipe.rows), strict=False)
        curve = [float(np.mean([own.val_accuracy for own in epoch])) for epoch in seeds]
        path = list(enumerate(curve, 1))
        lines.append(Line(path, colour))
        legend[recipe.name] = colour
        points += [
            Point(epoch, score, colour, recipe.number, recipe.name, f"Epoch {epoch}: {score:.2%}")
            for epoch, score in path[:: -(1 + len(path) // _MOST_EPOCH_POINTS)]
        ]
    x = axes.linear("Epoch of its last step", (point.x for point in points), "{:g}".format)
    x = replace(x, ticks={tick: text for tick, text in x.ticks.items() if text.isdigit()})
    y = axes.linear("Validation accuracy", (point.y for point in points), _percent)
    return Chart("Training curves", x, y, points, lines, legend)


def _trade_off(
    comparison: Comparison, cost: str, points: list[Point], x: axes.Axis, file: str
) -> Chart:
    front = pareto_front((point.x, point.y) for point in points)
    steps = [corner for a, b in pairwise(front) for corner in (a, (b[0], a[1]))] + front[-1:]
    level = comparison.baseline.score("test")
    return Chart(
        f"Accuracy against {cost}",
        x,
        _accuracy_axis(comparison, points),
        [replace(p, notable=p.notable or (p.x, p.y) in front) for p in points],
        [Line([(x.low, level), (x.high, level)], _GREY, dashed=True), Line(steps, _GREY)],
        _legend(comparison, comparison.recipes),
        file,
    )


def _points(
    comparison: Comparison, recipes: Sequence[Recipe], x: Callable[[Recipe], float]
) -> list[Point]:
    colours, points = _colours(comparison), []
    for recipe in recipes:
        score, chosen = recipe.score("test"), recipe is comparison.chosen
        margin = recipe.change_interval[1] - recipe.change
        change = f" ({wording.points(recipe.change)} {wording.margin(recipe.change_interval)})"
        details = (
            f"{score:.2%} on test{'' if recipe.is_baseline else change}\n"
            f"{wording.duration(recipe.mean('latency_ms'))} · "
            f"{wording.size(recipe.mean('size_bytes'))} · {wording.count(recipe.mean('macs'))} MACs"
        )
        points.append(
            Point(
                x(recipe),
                score,
                colours[_family(comparison, recipe)],
                recipe.number,
                recipe.name,
                details,
                square=recipe.first.encoded,
                notable=chosen or recipe.is_baseline,
                chosen=chosen,
                y_interval=None if recipe.is_baseline else (score - margin, min(score + margin, 1)),
            )
        )
    return points


def _accuracy_axis(comparison: Comparison, points: Sequence[Point]) -> axes.Axis:
    floor = np.quantile([point.y for point in points], 0.25, method="higher") - _OUTLIER
    kept = (point for point in points if point.y >= floor or point.notable)
    ends = [end for point in kept for end in point.y_interval or (point.y,)]
    return axes.linear(f"Test {comparison.metric_name}", ends, _percent)


def _family(comparison: Comparison, recipe: Recipe) -> str:
    if recipe in comparison.controls:
        return "control"
    first, *later = recipe.first.method.split("+")
    return "baseline" if recipe.first.encoded and not later else first


def _colours(comparison: Comparison) -> dict[str, str]:
    fixed = {"baseline": _DARK, "control": _GREY}
    families = (_family(comparison, recipe) for recipe in comparison.recipes)
    others = [family for family in dict.fromkeys((*CORE_METHODS, *families)) if family not in fixed]
    return fixed | dict(zip(others, cycle(_COLOURS)))


def _legend(comparison: Comparison, recipes: Sequence[Recipe]) -> dict[str, str]:
    present = {_family(comparison, recipe) for recipe in recipes}
    return {name: colour for name, colour in _colours(comparison).items() if name in present}


def _percent(share: float) -> str:
    return f"{100 * share:g}%" if 0 <= share <= 1 else ""


def _milliseconds(ms: float) -> str:
    return f"{ms * 1000:g} µs" if ms < 1 else f"{ms:g} ms"


def _bytes(count: float) -> str:
    return f"{count / 1e3:g} kB" if count < 1e6 else f"{count / 1e6:g} MB"
