"""The report's figures and findings as text, the same on the page and in the terminal."""

from collections.abc import Iterable, Sequence

from trimlab.errors import listed
from trimlab.records import Budget, Interval, Results, Row, Sitting

METRIC_NAMES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"}


def duration(ms: float) -> str:
    return f"{_three(ms * 1000)} µs" if ms < 0.9995 else f"{_three(ms)} ms"


def size(count: int) -> str:
    return f"{_three(count / 1e3)} kB" if count < 999_500 else f"{_three(count / 1e6)} MB"


def count(value: int) -> str:
    if value < 1000:
        return str(value)
    return f"{_three(value / 1e3)}k" if value < 999_500 else f"{_three(value / 1e6)}M"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 9.995 else f"{ratio:.1f}×"


def change(row: Row, interval: bool = False) -> str:
    if row.parent is None:
        return ""
    low, high = row.accuracy_change_interval
    margin = f" ± {50 * (high - low):.2f}" if interval else ""
    return f"{100 * row.accuracy_change:+.2f}{margin}{' tie' * accuracy_ties(row)}"


def speedup(row: Row) -> str:
    return (
        ""
        if row.parent is None
        else times(row.speedup) + " tie" * overlap(row.speedup_interval, (1, 1))
    )


def accuracy_ties(row: Row) -> bool:
    return overlap(row.accuracy_change_interval, (0, 0))


def overlap(first: Interval, second: Interval) -> bool:
    return first[0] <= second[1] and second[0] <= first[1]


def budget_terms(budget: Budget) -> str:
    terms = []
    if (drop := budget.allowed_drop) is not None:
        points = f"{drop:g} point{'' if drop == 1 else 's'}"
        terms += [f"within {points} of the baseline's validation {METRIC_NAMES[budget.metric]}"]
    terms += [f"at most {budget.latency_ms:g} ms"] if budget.latency_ms else []
    terms += [f"at most {budget.size_mb:g} MB"] if budget.size_mb else []
    return " and ".join(terms)


def baseline_terms(baseline: Row) -> str:
    settings = baseline.settings[0]
    terms = f"{baseline.network} on {baseline.input['crop']} pixels"
    if "epochs" not in settings:
        return f"{terms}, as it was given"
    rate = f" at lr {settings['lr']:g}" if settings["lr"] else ""
    return f"{terms}, trained for {settings['epochs']:g} epochs{rate}"


def answer(results: Results) -> str:
    terms = budget_terms(results.budget)
    if results.best is None:
        return f"No model is {terms}."
    if len(results.models) == 1:
        return "The baseline is the only model so far."
    best = results.row("best")
    if best.parent is None:
        return f"Keep {best.name}: no faster model is {terms}."
    low, high = best.accuracy_change_interval
    text = (
        f"Ship {best.name}, the fastest model {terms}. It runs at {times(best.speedup)} the "
        f"baseline's speed, in {1 / best.size_ratio:.0%} of its bytes. On the test images, "
        f"{METRIC_NAMES[results.budget.metric]} changes by {100 * best.accuracy_change:+.2f} "
        f"points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"
    )
    text += ", which is a tie." if accuracy_ties(best) else "."
    as_fast = [
        row.name
        for row in results.models
        if row is not best and overlap(row.latency_interval_ms, best.latency_interval_ms)
    ]
    return text + (f" In latency it ties with {listed(as_fast)}." if as_fast else "")


def int8_finding(rows: Sequence[Row]) -> str:
    by_name = {row.name: row for row in rows}
    verdicts: dict[str, list[str]] = {"slower for": [], "a tie for": [], "faster for": []}
    for row in rows:
        if row.settings[-1]["step"] == "int8" and (parent := by_name.get(str(row.parent))):
            ratio = parent.latency_ms / row.latency_ms
            tie = overlap(row.latency_interval_ms, parent.latency_interval_ms)
            verdict = "a tie for" if tie else "faster for" if ratio > 1 else "slower for"
            verdicts[verdict].append(f"{parent.name} ({times(ratio)} the speed)")
    parts = [f"{verdict} {listed(names, 8)}" for verdict, names in verdicts.items() if names]
    return f"Against float32, int8 is {'; '.join(parts)}." if parts else ""


def sparsity_finding(sitting: Sitting) -> str:
    table = sitting.sparse_kernels
    if not table:
        return ""
    dense = [entry["dense_ms"] for entry in table]
    wins = [entry for entry in table if entry["sparse_ms"] < entry["dense_ms"]]
    text = (
        f"Do sparse weights speed up this CPU? On the baseline's costliest layer, a dense kernel "
        f"takes {duration(min(dense))} to {duration(max(dense))} over all the sparsities tried. "
    )
    if not wins:
        return text + f"A sparse kernel is slower even with {table[-1]['sparsity']:.0%} zeros."
    return text + (
        f"A sparse kernel first wins with {wins[0]['sparsity']:.0%} zeros, at "
        f"{times(wins[0]['dense_ms'] / wins[0]['sparse_ms'])} the speed. The ONNX files run on "
        "dense kernels."
    )


def findings(results: Results) -> list[str]:
    skipped = [f"{name} was not made: {reason}." for name, reason in results.skipped.items()]
    found = [int8_finding(results.models), sparsity_finding(results.sitting), *skipped]
    return [finding for finding in found if finding]


def conditions(machine: dict) -> str:
    features = f" ({', '.join(machine['features'])})" if machine["features"] else ""
    return (
        f"{machine['runtime']} on {machine['cpu']}{features}, batch {machine['batch_size']}, "
        f"{machine['threads']} thread{'s' if machine['threads'] > 1 else ''}"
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
