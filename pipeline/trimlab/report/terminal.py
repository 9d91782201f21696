"""The closing table."""

import shlex
from pathlib import Path

from trimlab.console import program, say, show_table
from trimlab.records import Results
from trimlab.report import tables, verdicts, wording
from trimlab.report.answer import answer
from trimlab.report.comparison import Comparison
from trimlab.report.findings import findings, missing
from trimlab.report.folder import PAGE, WEB_PAGE, ReportFolder


def show(results: Results, folder: Path) -> None:
    comparison = Comparison(results, ReportFolder(folder).predictions())
    seeds = f"; means of up to {len(comparison.seeds)} seeds" * (len(comparison.seeds) > 1)
    baseline = wording.baseline_terms(comparison.baseline.first)
    say(f"\n{results.study.data['name']}: {baseline}{seeds}")
    show_table(["Model", "Val", "Test", "Change", "Latency", "Speed-up", "Size"], _rows(comparison))
    for sentence in (
        *verdicts.in_sentences(comparison),
        *findings(comparison),
        *missing(comparison),
    ):
        say(sentence)
    verdict = answer(comparison)
    say(str(verdict), "bold")
    say(f"\nReport: {folder / PAGE}")
    say(f"In a browser: {folder / WEB_PAGE}")
    if verdict.command:
        say(f"To remake it: {program('trimlab')}{verdict.command.removeprefix('trimlab')}")
    if results.best:
        words = [f"paths.report={folder}", f"row={results.best}", "to=shipped"]
        say(f"To ship it: {program('trimlab')} export {shlex.join(words)}")


def _rows(comparison: Comparison) -> list[list[str]]:
    """The overview, cut down to fit eighty columns."""
    table, rows = tables.overview(comparison, []), []
    for cells in table.rows:
        line = dict(zip(table.header, cells, strict=True))
        change, packed = line.get("Change"), line.get("Packed")
        rows.append(
            [
                line["Model"].text,
                line["Validation"].text,
                str(line["Test"]),
                change.text + " tie" * change.note.endswith("tie") if change else "",
                line["Latency"].text,
                str(line.get("Speed-up", "")),
                line["Size"].text + (f"\n{packed.text} packed" if packed and packed.text else ""),
            ]
        )
    return rows
