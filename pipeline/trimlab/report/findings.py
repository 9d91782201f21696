"""What else the study found, a sentence or two each."""

from trimlab.errors import listed
from trimlab.records import Search, Sitting
from trimlab.report.comparison import Comparison
from trimlab.report.results import disagreeing
from trimlab.report.seeds import recipe_name
from trimlab.report.wording import duration, overlap, plural, times


def findings(comparison: Comparison) -> list[str]:
    results = comparison.results
    found = [_int8(comparison), _sparsity(results.sitting)]
    found += [_search(search, comparison) for search in results.searches]
    return [finding for finding in found if finding]


def missing(comparison: Comparison) -> list[str]:
    results = comparison.results
    return [
        *(f"{name} failed: {cause.rstrip('.')}." for name, cause in results.failed.items()),
        *(f"{name} was not made: {why.rstrip('.')}." for name, why in results.skipped.items()),
        *(
            f"{name} answers differently on this device, so it is not chosen."
            for name in disagreeing(results.models, results.sitting)
        ),
    ]


def _int8(comparison: Comparison) -> str:
    verdicts: dict[str, dict[str, float]] = {"slower for": {}, "a tie for": {}, "faster for": {}}
    for recipe in comparison.recipes:
        if recipe.first.settings[-1]["step"] == "int8" and (parent := comparison.parent_of(recipe)):
            ratio = parent.mean("latency_ms") / recipe.mean("latency_ms")
            tie = overlap(*(own.interval("latency_interval_ms") for own in (recipe, parent)))
            verdict = "a tie for" if tie else "faster for" if ratio > 1 else "slower for"
            verdicts[verdict][parent.name] = ratio
    parts = []
    for verdict, ratios in verdicts.items():
        if ratios:
            ends = dict.fromkeys(times(end(ratios.values())) for end in (min, max))
            parts.append(f"{verdict} {listed(ratios, 4)} ({' to '.join(ends)} the speed)")
    return f"Against float32, int8 is {'; '.join(parts)}." if parts else ""


def _sparsity(sitting: Sitting) -> str:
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


def _search(search: Search, comparison: Comparison) -> str:
    seed = f" of seed {search.seed}" * (len(comparison.seeds) > 1)
    text = (
        f"In {plural(round(search.minutes, 1), 'minute')}, the search{seed} timed "
        f"{plural(search.timed, 'candidate')}, tried {search.tried:,} and kept "
        f"{plural(len(search.finalists), 'finalist')}"
    )
    finalists = [comparison.results.row(name) for name in search.finalists]
    text += f": {listed(map(recipe_name, finalists), 3)}." if finalists else "."
    allowances = (row.selection_allowance for row in finalists)
    if (most := 100 * max(allowances, default=0)) >= 0.005:
        text += (
            " The best of many looks better than it is, so the choice counts up to "
            f"{most:.2f} points of validation {comparison.metric_name} against a finalist."
        )
    return text
