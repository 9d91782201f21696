"""What to ship, in plain words."""

from dataclasses import dataclass, field

from trimlab.errors import listed
from trimlab.records import Row
from trimlab.report import wording
from trimlab.report.blocks import Cell
from trimlab.report.choice import excess
from trimlab.report.command import remake_command
from trimlab.report.comparison import Comparison


@dataclass(frozen=True)
class Answer:
    headline: str
    reason: str
    #: What should temper the reader's trust in it.
    caveats: list[str] = field(default_factory=list)
    #: The named row's main figures, by title.
    figures: dict[str, Cell] = field(default_factory=dict)
    file: str | None = None
    command: str | None = None

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", self.reason, *self.caveats])


def answer(comparison: Comparison) -> Answer:
    results, row = comparison.results, comparison.named
    terms = wording.budget_terms(results.budget)
    fastest = results.budget.allowed_drop is not None
    if results.best is None:
        headline = "No model meets the budget"
        reason = f"None is {terms}. The nearest is {row.name}, which {_misses(comparison)}."
    elif len(comparison.recipes) == 1:
        headline, reason = f"Keep {row.name}", "The baseline is the only model so far."
    elif row.parent is None:
        headline = f"Keep {row.name}"
        reason = f"No {'faster' if fastest else 'more accurate'} model is {terms}."
    else:
        headline = f"Ship {row.name}"
        merit = "fastest model" if fastest else "most accurate model on validation images that is"
        reason = f"It is the {merit} {terms}."
    compressed = row.parent is not None
    return Answer(
        headline,
        " ".join([reason, *(_gains(comparison) if compressed else [])]),
        [*_doubt(comparison), *_as_fast(comparison)] if compressed and results.best else [],
        _figures(row, comparison),
        row.onnx if results.best else None,
        remake_command(results.study, row),
    )


def _gains(comparison: Comparison) -> list[str]:
    row, recipe = comparison.named, comparison.recipe_of(comparison.named)
    speed = _against(row.speedup, wording.ties(row.speedup_interval, 1), "faster", "slower")
    size = _against(row.size_ratio, round(row.size_ratio, 2) == 1, "smaller", "larger")
    change = wording.change_in_words(row.accuracy_change, row.accuracy_change_interval)
    sentences = [
        f"Against the baseline it is {speed or 'as fast'} and {size or 'the same size'}, and its "
        f"{comparison.metric_name} on the test images changes by {change}."
    ]
    if len(recipe.rows) > 1:
        mean = wording.change_in_words(recipe.change, recipe.change_interval)
        sentences += [f"Over its {len(recipe.rows)} seeds, the recipe's change is {mean}."]
    elif len(comparison.seeds) > 1:
        sentences += [f"It was made with only one of the study's {len(comparison.seeds)} seeds."]
    return sentences


def _against(ratio: float, tie: bool, better: str, worse: str) -> str:
    return "" if tie else f"{wording.times(max(ratio, 1 / ratio))} {better if ratio > 1 else worse}"


def _figures(row: Row, comparison: Comparison) -> dict[str, Cell]:
    score = f"{row.score('test', comparison.metric):.2%}"
    change = f"{wording.points(row.accuracy_change)} {wording.margin(row.accuracy_change_interval)}"
    figures = {
        "Latency": (wording.duration(row.latency_ms), f"{wording.times(row.speedup)} the speed"),
        "File size": (wording.size(row.size_bytes), f"{1 / row.size_ratio:.0%} of the bytes"),
        f"Test {comparison.metric_name}": (score, change),
    }
    return {
        title: Cell(text, note=note if row.parent else "")
        for title, (text, note) in figures.items()
    }


def _misses(comparison: Comparison) -> str:
    row, budget = comparison.named, comparison.results.budget
    misses = []
    for limit, share in excess(row, comparison.results.models, budget).items():
        if limit == "accuracy_drop":
            misses.append(f"loses {share:.2f} points more than is allowed")
        elif limit == "latency_ms":
            misses.append(f"is {share:.1%} over the latency limit")
        else:
            misses.append(f"is {share:.1%} over the size limit")
    return " and ".join(misses) or "answers differently on this device"


def _doubt(comparison: Comparison) -> list[str]:
    """Whether the test images bear out the choice that the validation images made."""
    low, high = (100 * end for end in comparison.named.accuracy_change_interval)
    allowed = comparison.results.budget.allowed_drop
    telling = allowed or 1.0
    loss = wording.plural(telling, "point")
    if low <= -telling and high >= 0:
        return [
            f"The test set is too small to tell: its {len(comparison.labels):,} images cannot "
            f"separate no loss from a loss of {loss}."
        ]
    if allowed is not None and high < -allowed:
        return ["On the test images the loss is beyond the budget, though on validation it is not."]
    if allowed is not None and low < -allowed:
        return ["The interval reaches past the budget, so the true loss may exceed it."]
    return []


def _as_fast(comparison: Comparison) -> list[str]:
    own = comparison.recipe_of(comparison.named)
    latency = own.interval("latency_interval_ms")
    names = [
        recipe.name
        for recipe in comparison.recipes
        if recipe is not own and wording.overlap(recipe.interval("latency_interval_ms"), latency)
    ]
    return [f"In latency it ties with {listed(names, 3)}."] if names else []
