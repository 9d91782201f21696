"""The settings in which recipes of one method differ."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trimlab.records import Row
from trimlab.report.comparison import Comparison, Recipe


@dataclass(frozen=True)
class Sweep:
    key: str
    #: Of every recipe that has the setting.
    values: dict[Recipe, Any]
    #: Groups of recipes that differ in nothing else.
    series: list[list[Recipe]]


def sweeps(comparison: Comparison) -> list[Sweep]:
    settings = {recipe: flat(settings_by_step(recipe.first)) for recipe in comparison.recipes}
    compared = comparison.asked_for
    # A default may follow another setting. Where the records say what was set, only that counts.
    set_keys = {key for recipe in compared for key in _set_keys(recipe.first)}
    keys = set_keys or {key for recipe in compared for key in settings[recipe]}
    found = []
    for key in sorted(keys):
        groups: dict[str, list[Recipe]] = {}
        for recipe in compared:
            if key in settings[recipe]:
                rest = {k: v for k, v in settings[recipe].items() if k != key and k in keys}
                groups.setdefault(setting_text([recipe.first.method, rest]), []).append(recipe)
        values = {recipe: own[key] for recipe, own in settings.items() if key in own}
        series = [g for g in groups.values() if len({setting_text(values[r]) for r in g}) > 1]
        found += [Sweep(key, values, series)] if series else []
    return found


def settings_by_step(row: Row) -> dict[str, dict[str, Any]]:
    steps: dict[str, dict[str, Any]] = {}
    for position, entry in enumerate(row.settings):
        name = entry["step"] if entry["step"] not in steps else f"{entry['step']}_{position}"
        steps[name] = {key: value for key, value in entry.items() if key != "step"}
    return steps


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values under dotted keys."""
    leaves: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        leaves |= flat(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return leaves


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def setting_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.10g}" if is_number(value) else json.dumps(value, sort_keys=True)


def _set_keys(row: Row) -> set[str]:
    names = list(settings_by_step(row))[1:]
    steps = zip(names, row.recipe, strict=False)
    return {key for name, step in steps for own in step.values() for key in flat({name: own})}
