"""How well a report's latency ratios repeat, and how fast it draws when grown to 100 rows.

Usage: REPORT_FOLDER, with its model files. Nothing else should run meanwhile.
"""

import itertools
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from trimlab import records
from trimlab.console import say
from trimlab.measure.latency import MeasureSettings, time_together
from trimlab.report.folder import PREDICTIONS, WEB_PAGE, ReportFolder

SITTINGS, ROWS = 10, 100


def repeat(folder: ReportFolder) -> None:
    rows = [row for row in folder.results().models if row.seed == 0]
    paths = [folder.path / row.onnx for row in rows]
    sittings = [time_together(paths, MeasureSettings()) for _ in range(SITTINGS)]
    times = np.array([[latency.median_ms for latency in sitting] for sitting in sittings])
    ratios = times[:, :1] / times
    gaps = np.abs(ratios / np.median(ratios, axis=0) - 1).max(0)
    say(
        f"Over {SITTINGS} sittings of {len(rows)} models, speed-ups stay within {gaps.max():.1%} "
        f"of their medians. The widest is {rows[gaps.argmax()].name}."
    )


def draw_many(folder: ReportFolder) -> None:
    results, predictions = folder.results(), dict(folder.predictions())
    originals = itertools.cycle([row for row in results.models if row.parent and not row.seed])
    while len(results.models) < ROWS:
        row = next(originals)
        copy = replace(row, name=f"{row.name}-copy{len(results.models)}")
        results.models.append(copy)
        for split in ("val", "test"):
            predictions[f"{copy.name}/{split}"] = predictions[f"{row.name}/{split}"]
    with TemporaryDirectory() as scratch:
        records.write(Path(scratch, records.RESULTS), results)
        np.savez_compressed(Path(scratch, PREDICTIONS), allow_pickle=False, **predictions)
        command = [sys.executable, "-m", "trimlab", "report", f"paths.report={scratch}"]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, size = time.perf_counter() - started, Path(scratch, WEB_PAGE).stat().st_size
    say(f"`trimlab report` draws {ROWS} rows in {seconds:.1f} s; the page has {size:,} bytes.")


if __name__ == "__main__":
    repeat(ReportFolder(Path(sys.argv[1])))
    draw_many(ReportFolder(Path(sys.argv[1])))
