"""The whole report, written once for every format."""

from dataclasses import dataclass

from trimlab import records
from trimlab.report import charts, tables, verdicts, wording
from trimlab.report.answer import Answer, answer
from trimlab.report.blocks import (
    Block,
    Bullets,
    Cell,
    Chart,
    Charts,
    Folded,
    Heading,
    Note,
    Section,
    Table,
)
from trimlab.report.comparison import Comparison
from trimlab.report.damage import damage
from trimlab.report.findings import findings, missing
from trimlab.report.sweeps import Sweep, sweeps
from trimlab.report.why import why


@dataclass(frozen=True)
class Document:
    title: str
    #: Where the latencies are from.
    conditions: str
    answer: Answer
    #: The number of the recipe to ship.
    chosen: int | None
    sections: list[Section]

    @property
    def plots(self) -> dict[str, Chart]:
        groups = (b for section in self.sections for b in section.blocks if isinstance(b, Charts))
        return {chart.file: chart for group in groups for chart in group.charts if chart.file}


def write_up(comparison: Comparison) -> Document:
    results, swept = comparison.results, sweeps(comparison)
    sections = [
        Section("The trade-off", [charts.trade_offs(comparison)]),
        Section("Every model", _overview(comparison, swept)),
        Section("Missing models", _bullets(missing(comparison))),
        Section("Which method wins", verdicts.method_verdicts(comparison)),
        Section("Against the controls", verdicts.control_verdicts(comparison)),
        Section("Swept settings", _swept(comparison, swept)),
        Section("Why", why(comparison)),
        Section("What compression broke", damage(comparison)),
        Section("Details", _details(comparison)),
        Section("Conditions", _bullets(_conditions(comparison))),
    ]
    return Document(
        f"{results.study.data['name']}: compressing {comparison.baseline.first.network}",
        wording.conditions({**results.sitting.machine, "features": []}),
        answer(comparison),
        comparison.chosen.number if comparison.chosen else None,
        [section for section in sections if section.blocks],
    )


def _overview(comparison: Comparison, swept: list[Sweep]) -> list[Block]:
    note = (
        f"The figures are the {comparison.metric_name}, latency and bytes of each model's ONNX "
        "file. The change is in points, against the baseline of the same seed on the same test "
        "images, with its 95% interval. A difference inside its interval is a tie."
    )
    if len(comparison.seeds) > 1:
        note += " Each line is the mean of its seeds, and sd is their standard deviation in points."
    return [tables.overview(comparison, swept), Note(note), *_bullets(findings(comparison))]


def _swept(comparison: Comparison, swept: list[Sweep]) -> list[Block]:
    drawn = [charts.against_setting(comparison, sweep) for sweep in swept]
    return [Charts(drawn, "A line joins models that differ in nothing else.")] if drawn else []


def _details(comparison: Comparison) -> list[Block]:
    training = Note("Training is the time of all of a model's steps, without the baseline's.")
    blocks: list[Block] = [Folded("Cost", [tables.costs(comparison), training])]
    if kernels := comparison.results.sitting.sparse_kernels:
        blocks.append(Folded("Dense and sparse kernels", _kernels(kernels)))
    steps: list[Block] = []
    for row in (recipe.first for recipe in comparison.recipes):
        own: list[Block] = [" ".join(row.log.notes)] if row.log.notes else []
        own += [Folded(title, [_plain(lines)]) for title, lines in row.log.tables.items() if lines]
        steps += [Heading(row.name), *own] if own else []
    return [*blocks, Folded("What each step did", steps)] if steps else blocks


def _kernels(kernels: records.Table) -> list[Block]:
    lines = [
        {
            "Zeros": f"{entry['sparsity']:.0%}",
            "Dense kernel": wording.duration(entry["dense_ms"]),
            "Sparse kernel (CSR)": wording.duration(entry["sparse_ms"]),
        }
        for entry in kernels
    ]
    return [
        f"The matrix product of {kernels[0]['layer']}, pruned by magnitude, with ONNX Runtime's "
        "dense kernel and PyTorch's sparse one:",
        _plain(lines),
    ]


def _plain(lines: records.Table) -> Table:
    return Table([*lines[0]], [[Cell(str(value)) for value in line.values()] for line in lines])


def _conditions(comparison: Comparison) -> list[str]:
    results = comparison.results
    data, machine = results.study.data, results.sitting.machine
    cores = f" The machine has {wording.plural(n, 'core')}." if (n := machine.get("cores")) else ""
    torch = f" PyTorch {machine['torch']}." if "torch" in machine else ""
    return [
        f"{data['train']:,} training, {data['val']:,} validation and {data['test']:,} test images "
        f"in {len(results.study.classes)} classes; fingerprint {data['fingerprint']}.",
        f"Baseline: {wording.baseline_terms(comparison.baseline.first)}.",
        f"Seeds: {', '.join(map(str, comparison.seeds))}.",
        f"Timed together on {results.sitting.date}: {wording.conditions(machine)}.{cores}{torch}",
        f"{records.RESULTS} has every model's settings and training curve.",
    ]


def _bullets(items: list[str]) -> list[Block]:
    return [Bullets(items)] if items else []
