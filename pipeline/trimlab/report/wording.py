"""Figures as text, the same on the pages and in the terminal."""

from collections.abc import Iterable, Sequence

from trimlab.records import Budget, Interval, Row

METRIC_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"}
TIE = ", which is a tie"


def duration(ms: float) -> str:
    return f"{_three(ms * 1000)} µs" if ms < 0.9995 else f"{_three(ms)} ms"


def size(count: float) -> str:
    return f"{_three(count / 1e3)} kB" if count < 999_500 else f"{_three(count / 1e6)} MB"


def count(value: float) -> str:
    if value < 1000:
        return f"{value:.0f}"
    return f"{_three(value / 1e3)}k" if value < 999_500 else f"{_three(value / 1e6)}M"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 9.995 else f"{ratio:.1f}×"


def plural(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'' if number == 1 else 's'}"


def points(change: float) -> str:
    return f"{100 * change:+.2f}"


def margin(interval: Interval) -> str:
    """What follows a change in a table."""
    return f"± {50 * (interval[1] - interval[0]):.2f}{' tie' * ties(interval)}"


def change_in_words(change: float, interval: Interval) -> str:
    low, high = map(points, interval)
    tie = TIE * ties(interval)
    return f"{points(change)} points (95% interval {low} to {high}){tie}"


def ties(interval: Interval, level: float = 0) -> bool:
    return overlap(interval, (level, level))


def overlap(first: Interval, second: Interval) -> bool:
    return first[0] <= second[1] and second[0] <= first[1]


def budget_terms(budget: Budget) -> str:
    terms = []
    if (drop := budget.allowed_drop) is not None:
        metric = METRIC_NAMES[budget.metric]
        terms += [f"within {plural(drop, 'point')} of the baseline's validation {metric}"]
    terms += [f"at most {budget.latency_ms:g} ms"] if budget.latency_ms else []
    terms += [f"at most {budget.size_mb:g} MB"] if budget.size_mb else []
    return " and ".join(terms)


def baseline_terms(baseline: Row) -> str:
    settings = baseline.settings[0]
    terms = f"{baseline.network} on {baseline.input['crop']} pixels"
    if "epochs" not in settings:
        return f"{terms}, as it was given"
    rate = f" at lr {settings['lr']:g}" if settings["lr"] else ""
    return f"{terms}, trained for {plural(settings['epochs'], 'epoch')}{rate}"


def conditions(machine: dict) -> str:
    features = f" ({', '.join(machine['features'])})" if machine.get("features") else ""
    processor = f"{machine['cpu']}{features}"
    where = f"{machine['device']}, {processor}" if machine.get("device") else processor
    return (
        f"{machine['runtime']} on {where}, batch {machine['batch_size']}, "
        f"{plural(machine['threads'], 'thread')}"
    )


def markdown_text(text: object) -> str:
    """Users' text, which must not become markup."""
    escaped = ("\\" + c if c in "\\`*_[]<>|&#~$" else c for c in " ".join(str(text).split()))
    return "".join(escaped)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    rule = ["---" if column < left else "---:" for column in range(len(header))]
    lines = [header, rule, *([markdown_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _three(value: float) -> str:
    """Three significant figures, never in exponent form."""
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def short(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
