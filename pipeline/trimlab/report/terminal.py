"""The closing table."""

import shlex
from pathlib import Path

from trimlab.console import program, say, show_table
from trimlab.records import Results
from trimlab.report import wording
from trimlab.report.folder import PAGE


def show(results: Results, folder: Path) -> None:
    metric = results.budget.metric
    say(f"\n{results.study.data['name']}: {wording.baseline_terms(results.models[0])}")
    show_table(
        ["Model", "Val", "Test", "Change", "Latency", "Speed-up", "Size"],
        (
            [
                row.name,
                f"{row.score('val', metric):.2%}",
                f"{row.score('test', metric):.2%}",
                wording.change(row),
                wording.duration(row.latency_ms),
                wording.speedup(row),
                wording.size(row.size_bytes)
                + (f"\n{wording.size(row.packed_bytes)} packed" if row.packed_bytes else ""),
            ]
            for row in results.models
        ),
    )
    for finding in wording.findings(results):
        say(finding)
    say(wording.answer(results), "bold")
    say(f"\nReport: {folder / PAGE}")
    if results.best:
        words = [f"paths.report={folder}", f"row={results.best}", "to=shipped"]
        say(f"To ship it: {program('trimlab')} export {shlex.join(words)}")
