"""Set each model beside its baseline, and choose the one to ship."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import (
    Budget,
    Control,
    Model,
    Results,
    Row,
    Search,
    Sitting,
    Study,
    baseline_of,
)
from trimlab.report.choice import choose, finalists_allowances
from trimlab.report.seeds import reading_order, recipe_name

#: "labels/test" and "labels/val", then "NAME/test" and "NAME/val" for each row.
Predictions = Mapping[str, np.ndarray]


def assemble(
    study: Study,
    models: Sequence[Model],
    sitting: Sitting,
    predictions: Predictions,
    budget: Budget,
    *,
    skipped: dict[str, str],
    failed: dict[str, str],
    controls: list[Control],
    searches: list[Search],
) -> Results:
    rows = {
        model.name: _row(model, baseline_of(model, models), sitting, predictions, budget.metric)
        for model in sorted(models, key=_reading_order)
    }
    for search in searches:
        allowances = finalists_allowances(
            [rows[name] for name in search.finalists],
            lambda model: predictions[f"{model.name}/val"]["label"],
            predictions["labels/val"],
            budget.metric,
        )
        for name, allowance in allowances.items():
            rows[name].selection_allowance = allowance
    table = list(rows.values())
    best = choose(table, budget, barred=disagreeing(table, sitting))
    chosen = best.name if best else None
    return Results(study, budget, chosen, sitting, skipped, table, controls, searches, failed)


def disagreeing(rows: Iterable[Row], sitting: Sitting) -> list[str]:
    return [row.name for row in rows if not sitting.latency[row.sha256].agrees]


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, score) pairs, those that no other beats in one without losing in the other."""
    front: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or score > front[-1][1]:
            front.append((cost, score))
    return front


def _row(
    model: Model, baseline: Model, sitting: Sitting, predictions: Predictions, metric: str
) -> Row:
    latency, reference = sitting.latency[model.sha256], sitting.latency[baseline.sha256]
    change, interval = paired_change(
        predictions[f"{model.name}/test"]["label"],
        predictions[f"{baseline.name}/test"]["label"],
        predictions["labels/test"],
        metric,
    )
    (low, high), (reference_low, reference_high) = latency.interval_ms, reference.interval_ms
    return Row(
        **{field.name: getattr(model, field.name) for field in fields(Model)},
        onnx=f"models/{model.name}.onnx",
        weights=f"models/{model.parent if model.encoded else model.name}.safetensors",
        packed=f"models/{model.name}.trim" if model.packed_bytes else None,
        latency_ms=latency.median_ms,
        latency_interval_ms=latency.interval_ms,
        latency_p95_ms=latency.p95_ms,
        speedup=reference.median_ms / latency.median_ms,
        speedup_interval=(reference_low / high, reference_high / low),
        size_ratio=baseline.size_bytes / model.size_bytes,
        accuracy_change=change,
        accuracy_change_interval=interval,
    )


def _reading_order(model: Model) -> tuple:
    return model.seed, reading_order(recipe_name(model))
