"""A study's results with the seeds folded: one line for each recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import Interval, Results, Row, baseline_of
from trimlab.report.choice import nearest
from trimlab.report.results import Predictions
from trimlab.report.seeds import by_recipe, reading_order, recipe_name
from trimlab.report.wording import METRIC_NAMES


@dataclass(frozen=True, eq=False)
class Recipe:
    """The rows that differ only in their seed. Its figures are their means."""

    number: int
    name: str
    rows: list[Row]
    #: The baseline of each row's seed.
    baselines: list[Row]
    metric: str
    change: float
    change_interval: Interval

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def is_baseline(self) -> bool:
        return self.first.parent is None

    @property
    def fewer_macs(self) -> float:
        return fmean(row.macs for row in self.baselines) / max(self.mean("macs"), 1)

    def mean(self, figure: str) -> float:
        return fmean(getattr(row, figure) or 0 for row in self.rows)

    def interval(self, figure: str) -> Interval:
        lows, highs = zip(*(getattr(row, figure) for row in self.rows), strict=True)
        return fmean(lows), fmean(highs)

    def score(self, split: str) -> float:
        return self.mean(f"{split}_{self.metric}")

    def spread(self, split: str) -> float | None:
        """The standard deviation over seeds."""
        scores = [row.score(split, self.metric) for row in self.rows]
        return stdev(scores) if len(scores) > 1 else None


class Comparison:
    def __init__(self, results: Results, predictions: Predictions) -> None:
        self.results, self.predictions = results, predictions
        self.metric = results.budget.metric
        self.metric_name = METRIC_NAMES[self.metric]
        self.labels = predictions["labels/test"]
        self.seeds = sorted({row.seed for row in results.models})
        groups = by_recipe(results.models)
        self._recipes = {
            name: self._fold(number, name, groups[name])
            for number, name in enumerate(sorted(groups, key=reading_order), 1)
        }
        self.recipes = list(self._recipes.values())
        self.baseline = next(recipe for recipe in self.recipes if recipe.is_baseline)
        #: The row to ship or, if none meets the budget, the one that comes nearest.
        self.named = (
            results.row("best") if results.best else nearest(results.models, results.budget)
        )
        self.chosen = self.recipe_of(self.named) if results.best else None
        self.controls = {self.recipe_of(results.row(c.control)) for c in results.controls}
        self.finalists = {
            self.recipe_of(results.row(name)) for s in results.searches for name in s.finalists
        }

    @property
    def focus(self) -> Recipe | None:
        """The compressed recipe to explain: the answer's, or else the most accurate."""
        if not (named := self.recipe_of(self.named)).is_baseline:
            return named
        others = (recipe for recipe in self.recipes if not recipe.is_baseline)
        return max(others, key=lambda recipe: recipe.score("val"), default=None)

    @property
    def asked_for(self) -> list[Recipe]:
        """The recipes that are neither a control nor found by a search."""
        return [r for r in self.recipes if r not in self.controls and r not in self.finalists]

    def recipe_of(self, row: Row) -> Recipe:
        return self._recipes[recipe_name(row)]

    def parent_of(self, recipe: Recipe) -> Recipe | None:
        rows = (row for row in self.results.models if row.name == recipe.first.parent)
        return next(map(self.recipe_of, rows), None)

    def lineage(self, recipe: Recipe | None) -> list[Recipe]:
        return [*self.lineage(self.parent_of(recipe)), recipe] if recipe else []

    def on_test(self, rows: Sequence[Row], field: str = "label") -> np.ndarray:
        """A line for each row, and a column for each test image."""
        return np.stack([self.predictions[f"{row.name}/test"][field] for row in rows])

    def change(self, rows: Sequence[Row], references: Sequence[Row]) -> tuple[float, Interval]:
        return paired_change(self.on_test(rows), self.on_test(references), self.labels, self.metric)

    def _fold(self, number: int, name: str, rows: list[Row]) -> Recipe:
        baselines = [baseline_of(row, self.results.models) for row in rows]
        return Recipe(number, name, rows, baselines, self.metric, *self.change(rows, baselines))


def paired_seeds(first: Recipe, second: Recipe) -> tuple[list[Row], list[Row]]:
    """Each recipe's rows for the seeds that both have; with none in common, in their order."""
    pairs = [(a, b) for a in first.rows for b in second.rows if a.seed == b.seed]
    pairs = pairs or list(zip(first.rows, second.rows, strict=False))
    return [a for a, _ in pairs], [b for _, b in pairs]
