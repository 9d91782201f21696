"""The tables that have a line for each recipe."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from trimlab.report import wording
from trimlab.report.blocks import Cell, Table, figure
from trimlab.report.comparison import Comparison, Recipe
from trimlab.report.sweeps import Sweep, is_number, setting_text

Columns = dict[str, Callable[[Recipe], Cell | str]]


def by_recipe(comparison: Comparison, columns: Columns) -> Table:
    numbers = [recipe.number for recipe in comparison.recipes]
    named: Columns = {"Model": partial(_name, comparison), **columns}
    return Table.of(comparison.recipes, named, numbers=numbers)


def overview(comparison: Comparison, sweeps: list[Sweep]) -> Table:
    several = len(comparison.seeds) > 1
    columns: Columns = {
        "Validation": partial(_score, "val"),
        "Test": partial(_score, "test"),
        "Change": _compressed(
            lambda r: figure(r.change, wording.points, wording.margin(r.change_interval))
        ),
        "Latency": lambda r: figure(r.mean("latency_ms"), wording.duration),
        "Speed-up": _compressed(speedup),
        "Size": lambda r: figure(r.mean("size_bytes"), wording.size),
        "Smaller by": _compressed(lambda r: figure(r.mean("size_ratio"), wording.times)),
        "Packed": _packed,
        "Seeds": lambda r: figure(len(r.rows), str) if several else "",
    }
    return by_recipe(comparison, columns | {s.key: partial(_setting, s) for s in sweeps})


def costs(comparison: Comparison) -> Table:
    batch = comparison.results.sitting.machine.get("throughput_batch")

    def measured(name: str, as_text: Callable[[float], str]) -> Callable[[Recipe], Cell]:
        return lambda recipe: figure(measurement(comparison, recipe, name), as_text)

    columns: Columns = {
        "Network": lambda r: Cell(r.first.network, note=f"{r.first.input['crop']} px"),
        "Parameters": lambda r: figure(r.mean("params"), wording.count),
        "MACs": lambda r: figure(r.mean("macs"), wording.count),
        "Fewer MACs": _compressed(lambda r: figure(r.fewer_macs, wording.times)),
        "Latency, 95% interval": lambda r: Cell(
            " to ".join(map(wording.duration, r.interval("latency_interval_ms"))),
            r.mean("latency_ms"),
        ),
        "p95": lambda r: figure(r.mean("latency_p95_ms"), wording.duration),
        f"Images/s, batch {batch}": measured("images_per_second", wording.count),
        "Load": measured("load_ms", wording.duration),
        "Peak memory": measured("peak_memory_mb", lambda mb: wording.size(mb * 1e6)),
        "Training": lambda r: figure(r.mean("train_seconds"), "{:.0f} s".format),
    }
    return by_recipe(comparison, columns)


def measurement(comparison: Comparison, recipe: Recipe, name: str) -> float | None:
    """The mean of one of the sitting's figures, where the sitting has it."""
    values = [getattr(comparison.results.sitting.latency[row.sha256], name) for row in recipe.rows]
    return None if None in values else fmean(values)


def speedup(recipe: Recipe) -> Cell:
    tie = wording.ties(recipe.interval("speedup_interval"), 1)
    return figure(recipe.mean("speedup"), wording.times, "tie" * tie)


def _name(comparison: Comparison, recipe: Recipe) -> Cell:
    notes = {
        "ship": recipe is comparison.chosen,
        "control": recipe in comparison.controls,
        "finalist": recipe in comparison.finalists,
    }
    note = ", ".join(note for note, applies in notes.items() if applies)
    return Cell(recipe.name, note=note and f"({note})")


def _score(split: str, recipe: Recipe) -> Cell:
    spread = recipe.spread(split)
    note = "" if spread is None else f"sd {100 * spread:.2f}"
    return figure(recipe.score(split), "{:.2%}".format, note)


def _packed(recipe: Recipe) -> Cell:
    if not (packed := recipe.mean("packed_bytes")):
        return Cell()
    ratio = fmean(row.size_bytes for row in recipe.baselines) / packed
    return figure(packed, wording.size, f"({wording.times(ratio)})")


def _setting(sweep: Sweep, recipe: Recipe) -> Cell:
    if recipe not in sweep.values:
        return Cell()
    value = sweep.values[recipe]
    return Cell(setting_text(value), value if is_number(value) else None)


def _compressed(cell: Callable[[Recipe], Cell]) -> Callable[[Recipe], Cell]:
    return lambda recipe: Cell() if recipe.is_baseline else cell(recipe)
