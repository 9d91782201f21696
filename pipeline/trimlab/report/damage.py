"""What compression broke: classes, single predictions and confidence."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from trimlab.accuracy import paired_change
from trimlab.records import Row
from trimlab.report import tables, wording
from trimlab.report.blocks import Block, Cell, Folded, Note, Table, figure
from trimlab.report.comparison import Comparison, Recipe

_BINS = 15
_CLASSES_SHOWN = 20
_CLASSES_FOR_TOP_5 = 20
_percent = "{:.1%}".format


def damage(comparison: Comparison) -> list[Block]:
    if not (recipe := comparison.focus):
        return []
    classes = comparison.results.study.classes
    changes = _change_by_class(comparison, recipe)
    worst_first = sorted(changes, key=changes.__getitem__)
    worst = worst_first[0]
    worst_change = wording.change_in_words(*_class_change(comparison, recipe, worst))
    own, reference = (_calibration(comparison, rows) for rows in (recipe.rows, recipe.baselines))
    changed, broken, mended = _changed(comparison, recipe)
    seeds = f", on average over {len(recipe.rows)} seeds" * (len(recipe.rows) > 1)
    shown = f"The {_CLASSES_SHOWN} worst of {len(changes)} classes. "
    return [
        f"{recipe.name} changes {changed:,.0f} of the baseline's {len(comparison.labels):,} test "
        f"predictions{seeds}: {broken:,.0f} from right to wrong, and {mended:,.0f} from wrong to "
        f"right. Its worst class is {classes[worst]}, at {worst_change}. Its calibration error "
        f"is {own:.1%}, against the baseline's {reference:.1%}.",
        _class_table(comparison, recipe, worst_first[:_CLASSES_SHOWN]),
        Note(
            shown
            * (len(changes) > _CLASSES_SHOWN)
            + "The worst of many classes is partly chance. Calibration error is the mean gap "
            f"between confidence and accuracy, over {_BINS} bins of confidence."
        ),
        Folded("The same for every model", [_every_recipe(comparison)]),
    ]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    confidence = np.nan_to_num(confidence.astype(float))
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _calibration(comparison: Comparison, rows: Sequence[Row]) -> float:
    right = comparison.on_test(rows) == comparison.labels
    return fmean(map(calibration_error, comparison.on_test(rows, "confidence"), right))


def _changed(comparison: Comparison, recipe: Recipe) -> list[float]:
    """How many predictions differ, how many became wrong and how many became right."""
    own, reference = comparison.on_test(recipe.rows), comparison.on_test(recipe.baselines)
    differs, labels = own != reference, comparison.labels
    masks = (differs, differs & (reference == labels), differs & (own == labels))
    return [float(mask.sum(1).mean()) for mask in masks]


def _by_class(comparison: Comparison, rows: Sequence[Row]) -> dict[int, float]:
    """The accuracy on each class that has test images."""
    labels = comparison.labels
    right = np.bincount(labels, (comparison.on_test(rows) == labels).mean(0))
    return {label: right[label] / n for label, n in enumerate(np.bincount(labels)) if n}


def _change_by_class(comparison: Comparison, recipe: Recipe) -> dict[int, float]:
    own, reference = (_by_class(comparison, rows) for rows in (recipe.rows, recipe.baselines))
    return {label: own[label] - reference[label] for label in own}


def _class_change(
    comparison: Comparison, recipe: Recipe, label: int
) -> tuple[float, tuple[float, float]]:
    among = comparison.labels == label
    own, reference = (comparison.on_test(r)[:, among] for r in (recipe.rows, recipe.baselines))
    return paired_change(own, reference, comparison.labels[among], "accuracy")


def _class_table(comparison: Comparison, recipe: Recipe, labels: list[int]) -> Table:
    own, reference = (_by_class(comparison, rows) for rows in (recipe.rows, recipe.baselines))

    def change(label: int) -> Cell:
        value, interval = _class_change(comparison, recipe, label)
        return figure(value, wording.points, wording.margin(interval))

    columns: dict[str, Callable[[int], Cell | str]] = {
        "Class": comparison.results.study.classes.__getitem__,
        "Change": change,
        "Baseline": lambda label: figure(reference[label], _percent),
        "Compressed": lambda label: figure(own[label], _percent),
        "Images": lambda label: figure(int((comparison.labels == label).sum()), "{:,}".format),
    }
    return Table.of(labels, columns)


def _every_recipe(comparison: Comparison) -> Table:
    classes = comparison.results.study.classes

    def changed(recipe: Recipe) -> Cell:
        share = _changed(comparison, recipe)[0] / len(comparison.labels)
        return figure(None if recipe.is_baseline else share, _percent)

    def worst(recipe: Recipe) -> Cell:
        changes = _change_by_class(comparison, recipe)
        label = min(changes, key=changes.__getitem__)
        text = f"{classes[label]} {wording.points(changes[label])}"
        return Cell() if recipe.is_baseline else Cell(text, changes[label])

    def top_5(recipe: Recipe) -> Cell:
        share = float((comparison.on_test(recipe.rows, "rank_of_truth") < 5).mean())
        return figure(share if len(classes) >= _CLASSES_FOR_TOP_5 else None, "{:.2%}".format)

    columns: tables.Columns = {
        "Predictions changed": changed,
        "Worst class": worst,
        "Calibration error": lambda r: figure(_calibration(comparison, r.rows), _percent),
        "Top-5": top_5,
    }
    return tables.by_recipe(comparison, columns)
