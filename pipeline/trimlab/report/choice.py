"""Which row to ship. Only validation images, latency and size have a say."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import Budget, Row, baseline_of

SAME_SPEED = 1.02


def choose(rows: Sequence[Row], budget: Budget) -> Row | None:
    """The fastest row within the budget; the most accurate, if accuracy is not limited."""
    within = [row for row in rows if not excess(row, rows, budget)]
    if not within:
        return None
    if budget.allowed_drop is not None:
        # Rows of one shape differ only by timing noise.
        first = min(within, key=lambda row: row.latency_ms)
        within = [
            row
            for row in within
            if row.latency_ms <= first.latency_ms * SAME_SPEED
            and row.latency_interval_ms[0] <= first.latency_interval_ms[1]
        ]
    return max(within, key=lambda row: (row.score("val", budget.metric), -row.size_bytes))


def nearest(rows: Sequence[Row], budget: Budget) -> Row:
    return min(rows, key=lambda row: sum(excess(row, rows, budget).values()))


def excess(row: Row, rows: Sequence[Row], budget: Budget) -> dict[str, float]:
    """The limits that `row` breaks, each with the share by which it does. A point counts as 100%."""
    baseline = baseline_of(row, rows)
    drop = baseline.score("val", budget.metric) - row.score("val", budget.metric)
    shares = {}
    if budget.allowed_drop is not None:
        shares["accuracy_drop"] = 100 * (drop + row.selection_allowance) - budget.allowed_drop
    if budget.latency_ms:
        shares["latency_ms"] = row.latency_ms / budget.latency_ms - 1
    if budget.size_mb:
        shares["size_mb"] = row.size_bytes / (budget.size_mb * 1e6) - 1
    return {limit: share for limit, share in shares.items() if share > 1e-6}


def selection_allowances(
    predicted: Mapping[str, np.ndarray], labels: np.ndarray, metric: str
) -> dict[str, float]:
    """How much of each rival's validation accuracy may be luck, should it be picked for it.

    Of n models that tie, the best looks better than it is by the expected maximum of n errors.
    """
    normal, allowances = NormalDist(), {}
    for name, own in predicted.items():
        others = (theirs for rival, theirs in predicted.items() if rival != name)
        intervals = [paired_change(own, theirs, labels, metric)[1] for theirs in others]
        # An interval of a difference holds the errors of two models.
        errors = [
            (high - low) / (2 * normal.inv_cdf(0.975) * 2**0.5)
            for low, high in intervals
            if low <= 0 <= high
        ]
        expected_maximum = normal.inv_cdf((len(errors) + 0.625) / (len(errors) + 1.25))  # Blom
        allowances[name] = expected_maximum * float(np.mean(errors or 0))
    return allowances
