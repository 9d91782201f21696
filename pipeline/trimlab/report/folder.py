"""A study's report folder: its records, its model files, and the pages drawn from them."""

import filecmp
import zipfile
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from trimlab import records
from trimlab.console import warn
from trimlab.errors import TrimlabError
from trimlab.files import copy_file, staged, write_text
from trimlab.records import RESULTS, Budget, Results, Sitting
from trimlab.report.charts import PLOTS
from trimlab.report.comparison import Comparison
from trimlab.report.document import write_up
from trimlab.report.pages import render
from trimlab.report.results import Predictions, assemble
from trimlab.report.spreadsheet import as_csv

PREDICTIONS, PAGE, WEB_PAGE, CSV = "predictions.npz", "report.md", "report.html", "results.csv"
#: Everything that is drawn from the records.
DRAWN = (PAGE, WEB_PAGE, CSV, *PLOTS)


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def stored(self) -> Results | None:
        """Raises if writing here would overwrite something that is not ours."""
        if (self.path / RESULTS).exists():
            return records.read(self.path / RESULTS, Results)
        if _holds_predictions(self.path / PREDICTIONS):
            return None
        for name in (*DRAWN, PREDICTIONS, "models"):
            if (self.path / name).exists():
                raise TrimlabError(
                    f"{self.path / name} has no {RESULTS} beside it, and might be overwritten. "
                    "Move it away, or choose another paths.report."
                )
        return None

    def results(self) -> Results:
        if results := self.stored():
            return results
        raise TrimlabError(f"{self.path} holds no {RESULTS}. Give a study's report folder.")

    def write(self, results: Results, predictions: Predictions, files: Mapping[str, Path]) -> None:
        """`files` maps each model file's place in the folder to where it lies now."""
        before = self.stored()
        device = before and before.sitting.machine.get("device")
        lost = before and {row.key for row in before.models} - {row.key for row in results.models}
        if before and (lost or (device and before.sitting.id != results.sitting.id)):
            self._set_aside(before)
        # First, as they mark the folder as ours; and last, what says that the folder is current.
        with staged(self.path / PREDICTIONS) as temporary:
            np.savez_compressed(temporary, allow_pickle=False, **predictions)
        for name, source in files.items():
            target = self.path / name
            if not (target.exists() and filecmp.cmp(source, target, shallow=False)):
                copy_file(source, target)
        records.write(self.path / RESULTS, results)
        self._draw(Comparison(results, predictions))

    def predictions(self) -> Predictions:
        try:
            with np.load(self.path / PREDICTIONS) as file:
                return dict(file)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile, zlib.error):
            raise TrimlabError(
                f"{self.path / PREDICTIONS} is missing or damaged. Run `trimlab measure` again."
            ) from None

    def judged_by(self, budget: Budget) -> Results:
        """The stored results under another budget."""
        return self._judged_by(budget).results

    def redraw(self, budget: Budget, sitting: Sitting | None = None) -> Results:
        comparison = self._judged_by(budget, sitting)
        records.write(self.path / RESULTS, comparison.results)
        self._draw(comparison)
        return comparison.results

    def _judged_by(self, budget: Budget, sitting: Sitting | None = None) -> Comparison:
        old, predictions = self.results(), self.predictions()
        results = assemble(
            old.study,
            old.models,
            sitting or old.sitting,
            predictions,
            budget,
            skipped=old.skipped,
            failed=old.failed,
            controls=old.controls,
            searches=old.searches,
        )
        return Comparison(results, predictions)

    def _draw(self, comparison: Comparison) -> None:
        from trimlab.report.plots import draw  # matplotlib is slow to import

        document = write_up(comparison)
        for page in (PAGE, WEB_PAGE):
            write_text(self.path / page, render(page, document=document))
        write_text(self.path / CSV, as_csv(comparison))
        for name, chart in document.plots.items():
            draw(chart, self.path / name)

    def _set_aside(self, results: Results) -> None:
        """A report with rows that the new one lacks may be their only record."""
        target = self.path / "earlier" / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        models = {name for row in results.models for name in (row.onnx, row.weights, row.packed)}
        own = [f"models/{Path(name).name}" for name in models if name]
        # The predictions stay, to mark the folder as ours should this be cut short.
        if (self.path / PREDICTIONS).exists():
            copy_file(self.path / PREDICTIONS, target / PREDICTIONS)
        for name in (RESULTS, *own, *DRAWN):
            if (self.path / name).exists():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(target / name)
        warn(f"{self.path} held a report of other models or timings. It is now in {target}.")


def _holds_predictions(path: Path) -> bool:
    """Then the folder is ours, though its results.json was deleted."""
    if not zipfile.is_zipfile(path):
        return False
    with np.load(path) as file:
        return "labels/test" in file
