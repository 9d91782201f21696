"""Two studies in the terminal: which settings differ, and what that changed."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.console import say, show_table
from trimlab.errors import listed
from trimlab.report import wording
from trimlab.report.comparison import Comparison, Recipe, paired_seeds
from trimlab.report.folder import ReportFolder
from trimlab.report.sweeps import flat, setting_text, settings_by_step

Pair = tuple[Recipe, Recipe]


def show(first: Path, second: Path) -> None:
    a, b = (Comparison(f.results(), f.predictions()) for f in map(ReportFolder, (first, second)))
    say(f"A: {first}\nB: {second}")
    theirs = {recipe.name: recipe for recipe in b.recipes}
    pairs = [(own, theirs[own.name]) for own in a.recipes if own.name in theirs]
    if differences := _differences(a, b, pairs):
        show_table(["Setting", "A", "B"], differences, text_columns=3)
    else:
        say("No setting differs.")
    # Both are scored by A's metric, whatever B's budget names.
    _show_rows(a, b, [(own, replace(other, metric=a.metric)) for own, other in pairs])
    shared = {own.name for own, _ in pairs}
    for side, study in (("A", a), ("B", b)):
        if alone := [recipe.name for recipe in study.recipes if recipe.name not in shared]:
            say(f"Only in {side}: {listed(alone, 12)}.")
        say(f"{side} ships {study.results.best or 'nothing: no model meets its budget'}.", "bold")


def _differences(a: Comparison, b: Comparison, pairs: list[Pair]) -> list[list[str]]:
    """A step's setting that differs alike in several rows is listed once."""
    sides = [(_study_settings(a), _study_settings(b))]
    sides += [(_own_settings(own), _own_settings(other)) for own, other in pairs]
    lines = {
        (key, *(setting_text(side[key]) if key in side else "" for side in (left, right))): None
        for left, right in sides
        for key in left | right
    }
    return [list(line) for line in lines if line[1] != line[2]]


def _study_settings(study: Comparison) -> dict[str, Any]:
    results = study.results
    settings = {"data": results.study.data, "budget": asdict(results.budget)}
    return flat({**settings, "seeds": study.seeds, "measure": results.sitting.machine})


def _own_settings(recipe: Recipe) -> dict[str, Any]:
    steps = settings_by_step(recipe.first)
    baseline = steps.pop(next(iter(steps)))
    model = baseline.pop("model", {})
    return flat({"model": model, "train": baseline, **steps})


def _show_rows(a: Comparison, b: Comparison, pairs: list[Pair]) -> None:
    fingerprints = {study.results.study.data["fingerprint"] for study in (a, b)}
    same_images = len(fingerprints) == 1 and np.array_equal(a.labels, b.labels)
    same_sitting = a.results.sitting.id == b.results.sitting.id

    def both(pair: Pair, figure: str, as_text: Callable[[float], str]) -> str:
        return " → ".join(dict.fromkeys(as_text(recipe.mean(figure)) for recipe in pair))

    def change(pair: Pair) -> str:
        if not same_images:
            return wording.points(pair[1].score("test") - pair[0].score("test"))
        own, other = paired_seeds(*pair)
        value, interval = paired_change(b.on_test(other), a.on_test(own), a.labels, a.metric)
        return f"{wording.points(value)} {wording.margin(interval)}"

    speed = ("latency_ms", wording.duration) if same_sitting else ("speedup", wording.times)
    show_table(
        ["Model", "Test, A → B", "Change", "Latency" if same_sitting else "Speed-up", "Size"],
        (
            [
                pair[0].name,
                both(pair, f"test_{a.metric}", "{:.2%}".format),
                change(pair),
                both(pair, *speed),
                both(pair, "size_bytes", wording.size),
            ]
            for pair in pairs
        ),
    )
    if same_images:
        say(f"Changes in {a.metric_name} are paired over the same test images and shared seeds.")
    else:
        say("The test images differ, so the changes are not paired and have no interval.")
    if not same_sitting:
        say("The two were timed apart, so each speed-up is against its own study's baseline.")
