"""The Markdown pages: a study's report and a model's card."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trimlab.records import Results, Row, Table, baseline_of
from trimlab.report import wording

_TEMPLATES = Environment(
    loader=PackageLoader("trimlab.report"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["text"] = wording.markdown_text
_TEMPLATES.globals["wording"] = wording


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def report_page(results: Results) -> str:
    return render(
        "report.md",
        results=results,
        table=_comparison(results),
        costs=_costs(results),
        kernels=_kernels(results.sitting.sparse_kernels),
        as_table=lambda table: wording.markdown_table([*table[0]], (e.values() for e in table)),
    )


def model_card(results: Results, row: Row) -> str:
    return render("card.md", results=results, row=row, baseline=baseline_of(row, results.models))


def _comparison(results: Results) -> str:
    metric = results.budget.metric
    header = ["#", "Model", "Validation", "Test", "Test change", "Latency", "Speed-up", "Size"]
    rows = (
        [
            number,
            row.name,
            f"{row.score('val', metric):.2%}",
            f"{row.score('test', metric):.2%}",
            wording.change(row, interval=True),
            wording.duration(row.latency_ms),
            wording.speedup(row),
            _with_packed(
                wording.size(row.size_bytes), row.packed_bytes and wording.size(row.packed_bytes)
            ),
            _smaller_by(row),
        ]
        for number, row in enumerate(results.models, 1)
    )
    return wording.markdown_table([*header, "Smaller by"], rows, left=2)


def _smaller_by(row: Row) -> str:
    if row.parent is None:
        return ""
    packed = row.packed_bytes and wording.times(row.size_ratio * row.size_bytes / row.packed_bytes)
    return _with_packed(wording.times(row.size_ratio), packed)


def _with_packed(figure: str, packed: object) -> str:
    return f"{figure} ({packed} packed)" if packed else figure


def _costs(results: Results) -> str:
    header = ["Model", "Network", "Input", "Parameters", "MACs", "Fewer MACs"]
    rows = (
        [
            row.name,
            row.network,
            f"{row.input['crop']} px",
            wording.count(row.params),
            wording.count(row.macs),
            wording.times(baseline_of(row, results.models).macs / max(row.macs, 1)),
            " to ".join(map(wording.duration, row.latency_interval_ms)),
            wording.duration(row.latency_p95_ms),
            f"{row.train_seconds:.0f} s",
        ]
        for row in results.models
    )
    return wording.markdown_table([*header, "Latency, 95% interval", "p95", "Training"], rows, 2)


def _kernels(table: Table) -> str:
    rows = (
        [f"{e['sparsity']:.0%}", wording.duration(e["dense_ms"]), wording.duration(e["sparse_ms"])]
        for e in table
    )
    return wording.markdown_table(["Zeros", "Dense kernel", "Sparse kernel (CSR)"], rows, 0)
