"""Which row to ship. Only validation images, latency and size have a say."""

from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import NormalDist, fmean

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import Budget, Model, Row, baseline_of
from trimlab.report.seeds import by_recipe, recipe_name

#: Costs this close are the same: rows of one shape differ only by timing noise.
SAME_COST = 1.02


def choose(rows: Sequence[Row], budget: Budget, barred: Collection[str] = ()) -> Row | None:
    """The fastest row within the budget; the most accurate, if accuracy is not limited.

    Recipes compete by their means over seeds. Of the winner's files, the most accurate is chosen.
    """
    recipes = by_recipe(rows)
    within = by_recipe(
        row for row in rows if row.name not in barred and not excess(row, rows, budget)
    )
    if not within:
        return None
    names = list(within)
    if budget.allowed_drop is not None:
        latency = {
            name: np.mean([(r.latency_ms, *r.latency_interval_ms) for r in recipes[name]], axis=0)
            for name in names
        }
        fastest, _, high = min(latency.values(), key=lambda figures: figures[0])
        names = [
            name
            for name, (median, low, _) in latency.items()
            if median <= fastest * SAME_COST and low <= high
        ]

    def merit(seeds: Sequence[Row]) -> tuple[float, float]:
        scores = (row.score("val", budget.metric) - row.selection_allowance for row in seeds)
        return fmean(scores), -fmean(row.size_bytes for row in seeds)

    winner = max(names, key=lambda name: merit(recipes[name]))
    return max(within[winner], key=lambda row: merit([row]))


def nearest(rows: Sequence[Row], budget: Budget) -> Row:
    return min(rows, key=lambda row: sum(excess(row, rows, budget).values()))


def excess(row: Row, rows: Sequence[Row], budget: Budget) -> dict[str, float]:
    """The limits that `row` breaks, each with the share by which it does. A point counts as 100%.

    A row also breaks what its recipe breaks on average, so that one lucky seed does not pass.
    """
    name = recipe_name(row)
    seeds = [_shares(other, rows, budget) for other in rows if recipe_name(other) == name]
    own = _shares(row, rows, budget)
    shares = {limit: max(own[limit], fmean(s[limit] for s in seeds or [own])) for limit in own}
    return {limit: share for limit, share in shares.items() if share > 1e-6}


def _shares(row: Row, rows: Sequence[Row], budget: Budget) -> dict[str, float]:
    baseline = baseline_of(row, rows)
    drop = baseline.score("val", budget.metric) - row.score("val", budget.metric)
    shares = {}
    if budget.allowed_drop is not None:
        shares["accuracy_drop"] = 100 * (drop + row.selection_allowance) - budget.allowed_drop
    if budget.latency_ms:
        # Its whole interval, so that it is likely to meet the limit when it is measured again.
        shares["latency_ms"] = row.latency_interval_ms[1] / budget.latency_ms - 1
    if budget.size_mb:
        shares["size_mb"] = row.size_bytes / (budget.size_mb * 1e6) - 1
    return shares


def finalists_allowances(
    finalists: Sequence[Model],
    predicted: Callable[[Model], np.ndarray],
    labels: np.ndarray,
    metric: str,
) -> dict[str, float]:
    """An encoded file is no further rival to the network that it was made from."""
    rivals = {model.name: predicted(model) for model in finalists if not model.encoded}
    luck = selection_allowances(rivals, labels, metric)
    return {m.name: luck.get(str(m.parent) if m.encoded else m.name, 0.0) for m in finalists}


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
