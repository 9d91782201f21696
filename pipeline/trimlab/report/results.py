"""Set each model beside its baseline, and choose the one to ship."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import Budget, Model, Results, Row, Sitting, Study

#: "labels/test" and "labels/val", then "NAME/test" and "NAME/val" for each row.
Predictions = Mapping[str, np.ndarray]
SAME_SPEED = 1.02


def assemble(
    study: Study,
    models: Sequence[Model],
    sitting: Sitting,
    predictions: Predictions,
    budget: Budget,
    skipped: dict[str, str],
) -> Results:
    rows = [
        _row(model, baseline_of(model, models), sitting, predictions, budget.metric)
        for model in sorted(models, key=_reading_order)
    ]
    within = [row for row in rows if meets(row, baseline_of(row, rows), budget)]
    best = _fastest(within, budget.metric).name if within else None
    return Results(study, budget, best, sitting, skipped, rows)


def _fastest(rows: Sequence[Row], metric: str) -> Row:
    """Rows of one shape differ only by timing noise: of those, the most accurate is the choice."""
    first = min(rows, key=lambda row: row.latency_ms)
    as_fast = [
        row
        for row in rows
        if row.latency_ms <= first.latency_ms * SAME_SPEED
        and row.latency_interval_ms[0] <= first.latency_interval_ms[1]
    ]
    return max(as_fast, key=lambda row: (row.score("val", metric), -row.size_bytes))


def baseline_of(model: Model, models: Iterable[Model]) -> Model:
    return next(other for other in models if other.parent is None and other.seed == model.seed)


def meets(row: Row, baseline: Model, budget: Budget) -> bool:
    drop = 100 * (baseline.score("val", budget.metric) - row.score("val", budget.metric))
    return (
        drop <= budget.accuracy_drop + 1e-6
        and (budget.latency_ms is None or row.latency_ms <= budget.latency_ms)
        and (budget.size_mb is None or row.size_bytes <= budget.size_mb * 1e6)
    )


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
    parts = model.name.removesuffix(f"-seed{model.seed}").split("+")
    return model.seed, parts[0] != "baseline", [part.split("-") for part in parts]
