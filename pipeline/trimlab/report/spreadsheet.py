"""The comparison as plain figures, for results.csv and for wandb's table."""

import csv
import io
from typing import Any

from trimlab.records import FIGURES
from trimlab.report.answer import answer
from trimlab.report.comparison import Comparison, Recipe
from trimlab.report.sweeps import Sweep, is_number, setting_text, sweeps
from trimlab.report.tables import measurement

_MEASURED = ("images_per_second", "load_ms", "peak_memory_mb")


def figures(comparison: Comparison) -> list[dict[str, Any]]:
    swept = sweeps(comparison)
    named, words = comparison.recipe_of(comparison.named), str(answer(comparison))
    return [
        _line(comparison, recipe, swept) | {"answer": words if recipe is named else None}
        for recipe in comparison.recipes
    ]


def as_csv(comparison: Comparison) -> str:
    lines, text = figures(comparison), io.StringIO()
    rows = [list(lines[0]), *(line.values() for line in lines)]
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _line(comparison: Comparison, recipe: Recipe, swept: list[Sweep]) -> dict[str, Any]:
    chosen = recipe is comparison.chosen
    settings = {sweep.key: sweep.values.get(recipe) for sweep in swept}
    return {
        "name": recipe.name,
        "method": recipe.first.method,
        "control": recipe in comparison.controls,
        "seeds": len(recipe.rows),
        "ship": comparison.named.onnx if chosen else None,
        **{name: recipe.mean(name) for name in FIGURES},
        "packed_bytes": recipe.mean("packed_bytes") or None,
        "val_sd": recipe.spread("val"),
        "test_sd": recipe.spread("test"),
        "test_change": recipe.change,
        "test_change_low": None if recipe.is_baseline else recipe.change_interval[0],
        "test_change_high": None if recipe.is_baseline else recipe.change_interval[1],
        "latency_low_ms": recipe.interval("latency_interval_ms")[0],
        "latency_high_ms": recipe.interval("latency_interval_ms")[1],
        **{name: measurement(comparison, recipe, name) for name in _MEASURED},
        **{k: v if v is None or is_number(v) else setting_text(v) for k, v in settings.items()},
    }


def _cell(value: object) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if value is None else setting_text(value)
