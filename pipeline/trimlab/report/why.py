"""Where the time went, which channels stayed, and how training ran."""

from collections import Counter
from collections.abc import Callable

from trimlab.records import CHANNELS_KEPT
from trimlab.report import charts, wording
from trimlab.report.blocks import Block, Cell, Charts, Heading, Note, Table
from trimlab.report.comparison import Comparison, Recipe
from trimlab.report.verdicts import core_recipes

_LAYERS_SHOWN = 16


def why(comparison: Comparison) -> list[Block]:
    return [*_overall(comparison), *_time_by_layer(comparison), *_channels(comparison)]


def _overall(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = []
    if recipe := comparison.focus:
        blocks.append(
            f"{recipe.name} does {1 / recipe.fewer_macs:.0%} of the baseline's multiply-adds "
            f"(MACs), in {1 / recipe.mean('speedup'):.0%} of its time."
        )
    drawn = [charts.macs_against_time(comparison)]
    if trained := _trained(comparison):
        drawn.append(charts.training_curves(comparison, trained))
    caption = "Below the dashed line, a model saves less time than its MACs promise."
    return [*blocks, Charts(drawn, caption)]


def _trained(comparison: Comparison) -> list[Recipe]:
    """The steps that lead to the answer, and the most accurate recipe of each core method."""
    best = (max(own, key=lambda r: r.score("val")) for own in core_recipes(comparison).values())
    recipes = dict.fromkeys((comparison.baseline, *comparison.lineage(comparison.focus), *best))
    return [recipe for recipe in recipes if all(row.log.curve for row in recipe.rows)]


def _time_by_layer(comparison: Comparison) -> list[Block]:
    recipes = [recipe for recipe in (comparison.baseline, comparison.focus) if recipe]
    times = {recipe.name: own for recipe in recipes if (own := _layers_ms(comparison, recipe))}
    if not times:
        return []
    # Each model's costliest layers get a place, though the baseline's are all slower.
    shares: Counter[str] = Counter()
    for own in times.values():
        shares.update({layer: ms / (sum(own.values()) or 1) for layer, ms in own.items()})
    costliest = dict(shares.most_common(_LAYERS_SHOWN))
    layers = [layer for layer in shares if layer in costliest]
    if hidden := [layer for layer in shares if layer not in costliest]:
        layers.append(wording.plural(len(hidden), "other"))
        for own in times.values():
            own[layers[-1]] = sum(own.pop(layer, 0) for layer in hidden)
    longest = max(ms for own in times.values() for ms in own.values()) or 1

    def cell(ms: float | None) -> Cell:
        return Cell(wording.duration(ms), ms, bar=ms / longest) if ms else Cell()

    rows = [[Cell(layer), *(cell(own.get(layer)) for own in times.values())] for layer in layers]
    return [
        Heading("Time by layer"),
        Table(["Layer", *times], rows),
        Note("From the runtime's profiler, which can add as much again to each layer's time."),
    ]


def _layers_ms(comparison: Comparison, recipe: Recipe) -> dict[str, float]:
    means: dict[str, float] = {}
    for row in recipe.rows:
        for layer, ms in comparison.results.sitting.latency[row.sha256].layers_ms.items():
            means[layer] = means.get(layer, 0) + ms / len(recipe.rows)
    return means


def _channels(comparison: Comparison) -> list[Block]:
    """Of the answer's own pruning, or else of the pruned recipe nearest to it in latency."""
    latency = comparison.named.latency_ms
    others = sorted(comparison.asked_for, key=lambda r: abs(r.mean("latency_ms") - latency))
    recipes = (*reversed(comparison.lineage(comparison.focus)), *others)
    if not (row := next((r.first for r in recipes if r.first.log.tables.get(CHANNELS_KEPT)), None)):
        return []
    columns: dict[str, Callable[[dict], Cell | str]] = {
        "Layer": lambda entry: entry["layer"],
        "Kept": lambda e: Cell(
            str(e["after"]), e["after"], f"of {e['before']}", e["after"] / e["before"]
        ),
    }
    return [
        Heading(f"{CHANNELS_KEPT} by {comparison.recipe_of(row).name}"),
        Table.of(row.log.tables[CHANNELS_KEPT], columns),
    ]
