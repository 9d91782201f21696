"""The core methods against each other, and each method against its controls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from trimlab.records import CORE_METHODS, Interval, Row
from trimlab.report import wording
from trimlab.report.blocks import Block, Cell, Note, Table, figure
from trimlab.report.choice import SAME_COST
from trimlab.report.comparison import Comparison, Recipe, paired_seeds

_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "latency_ms": ("Fastest", wording.duration),
    "size_bytes": ("Smallest", wording.size),
}


@dataclass(frozen=True)
class Contest:
    question: str
    #: Each method's recipe, with the figure that it competes on.
    entries: dict[str, Cell]
    #: The best method, and those that tie with it.
    winners: list[str]

    @property
    def verdict(self) -> str:
        if len(self.winners) == 1:
            return f"{self.winners[0]} wins"
        return f"{', '.join(self.winners[:-1])} and {self.winners[-1]} tie"


@dataclass(frozen=True)
class Trial:
    """A recipe against one of its controls."""

    recipe: str
    control: str
    what: str
    seeds: int
    change: float
    interval: Interval
    speedup: float

    @property
    def verdict(self) -> str:
        return "ties with" if wording.ties(self.interval) else _WON[self.change > 0]

    def __str__(self) -> str:
        change = wording.change_in_words(self.change, self.interval).removesuffix(wording.TIE)
        seeds = wording.plural(self.seeds, "seed")
        return f"{self.recipe} {self.verdict} {self.what}: {change}, over {seeds}."


_WON = {True: "beats", False: "loses to"}


def core_recipes(comparison: Comparison) -> dict[str, list[Recipe]]:
    recipes = comparison.asked_for
    methods = {m: [r for r in recipes if r.first.method == m] for m in CORE_METHODS}
    return {method: own for method, own in methods.items() if own}


def contests(comparison: Comparison) -> list[Contest]:
    """Each is held at a level that every method reaches, with entries picked on validation."""
    methods = core_recipes(comparison)
    if len(methods) < 2:
        return []
    return [
        *(_most_accurate(comparison, methods, cost) for cost in _COSTS),
        *(_cheapest(methods, cost) for cost in _COSTS),
    ]


def _most_accurate(comparison: Comparison, methods: dict[str, list[Recipe]], cost: str) -> Contest:
    limit = max(min(recipe.mean(cost) for recipe in own) for own in methods.values())
    picks = {
        method: max(
            (recipe for recipe in own if recipe.mean(cost) <= limit * SAME_COST),
            key=partial(Recipe.score, split="val"),
        )
        for method, own in methods.items()
    }
    top = max(picks.values(), key=partial(Recipe.score, split="test"))
    return Contest(
        f"Most accurate within {_COSTS[cost][1](limit)}",
        {method: Cell(f"{r.score('test'):.2%}", note=r.name) for method, r in picks.items()},
        [m for m, r in picks.items() if comparison.change(*paired_seeds(r, top))[1][1] >= 0],
    )


def _cheapest(methods: dict[str, list[Recipe]], cost: str) -> Contest:
    level = min(max(recipe.score("val") for recipe in own) for own in methods.values())
    spent = partial(Recipe.mean, figure=cost)
    picks = {
        method: min((recipe for recipe in own if recipe.score("val") >= level), key=spent)
        for method, own in methods.items()
    }
    top = min(picks.values(), key=spent)

    def ties(recipe: Recipe) -> bool:
        timed_alike = wording.overlap(*(r.interval("latency_interval_ms") for r in (recipe, top)))
        return spent(recipe) <= spent(top) * SAME_COST or (cost == "latency_ms" and timed_alike)

    title, as_text = _COSTS[cost]
    return Contest(
        f"{title} with at least {level:.2%} on validation",
        {method: Cell(as_text(spent(r)), note=r.name) for method, r in picks.items()},
        [method for method, recipe in picks.items() if ties(recipe)],
    )


def method_verdicts(comparison: Comparison) -> list[Block]:
    if not (held := contests(comparison)):
        return []
    rows = [[Cell(c.question), Cell(c.verdict), *c.entries.values()] for c in held]
    return [
        Table(["At matched cost", "Verdict", *held[0].entries], rows, text_columns=2),
        Note(
            "Each line is held at the tightest level that every method reaches. A method enters "
            "its best single-step recipe there, picked on validation images; accuracies are on "
            "test images. Other settings might change a verdict."
        ),
    ]


def trials(comparison: Comparison) -> list[Trial]:
    pairs: dict[tuple[str, str, str], list[tuple[Row, Row]]] = {}
    for entry in comparison.results.controls:
        row, control = map(comparison.results.row, (entry.row, entry.control))
        key = comparison.recipe_of(row).name, comparison.recipe_of(control).name, entry.what
        pairs.setdefault(key, []).append((row, control))
    return [
        Trial(
            *key,
            len(own),
            *comparison.change([row for row, _ in own], [control for _, control in own]),
            fmean(control.latency_ms / row.latency_ms for row, control in own),
        )
        for key, own in pairs.items()
    ]


def control_verdicts(comparison: Comparison) -> list[Block]:
    if not (held := trials(comparison)):
        return []
    columns: dict[str, Callable[[Trial], Cell | str]] = {
        "Model": lambda t: t.recipe,
        "Verdict": lambda t: f"{t.verdict} {t.what}",
        "Control": lambda t: t.control,
        "Test change": lambda t: figure(t.change, wording.points, wording.margin(t.interval)),
        "Speed-up": lambda t: figure(t.speedup, wording.times),
        "Seeds": lambda t: figure(t.seeds, str),
    }
    return [
        Table.of(held, columns, text_columns=3),
        Note(
            "A control is a like model without the method's idea. The change and the speed-up "
            "are against the control, paired over test images and seeds. With one seed, the "
            "interval leaves out the luck of training."
        ),
    ]


def in_sentences(comparison: Comparison) -> list[str]:
    return [
        *(f"{contest.question}: {contest.verdict}." for contest in contests(comparison)),
        *map(str, trials(comparison)),
    ]
