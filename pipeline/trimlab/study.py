"""From finished jobs to a measured, reported and logged study."""

import math
import platform
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

from trimlab.console import say, show_table
from trimlab.errors import TrimlabError
from trimlab.files import digest
from trimlab.job import Job
from trimlab.measure.latency import machine, time_together
from trimlab.measure.sparse_kernels import compare_kernels
from trimlab.records import Model, Results, Sitting
from trimlab.report import terminal
from trimlab.report.folder import ReportFolder
from trimlab.report.results import assemble
from trimlab.tracking import Tracker


@dataclass(frozen=True)
class Outcome:
    job: Job
    folder: Path
    results: Results

    def announce(self) -> None:
        terminal.show(self.results, self.folder)
        Tracker(self.job.settings.wandb, self.job.store.root).log(self.results, self.folder)


def run_jobs(jobs: Sequence[Job]) -> list[Outcome]:
    """Check every job, then train them all, then measure and report each study once."""
    reports = report_folders(jobs)
    for folder in reports:
        ReportFolder(folder).stored()
    for job in jobs:
        job.check()
    if jobs[0].settings.dry_run:
        _preview(jobs)
        return []
    for folder in (*reports, *(job.store.root for job in jobs)):
        _require_writable(folder)
    for job in jobs:
        job.run(alone=len(jobs) == 1)
    outcomes = []
    for folder, job in reports.items():
        unmade = [own.skipped | own.failed for own in jobs if own.study.id == job.study.id]
        if models := job.store.finished(job.study.id):
            skipped = {name: reason for reasons in unmade for name, reason in reasons.items()}
            outcomes.append(Outcome(job, folder, _report(job, models, skipped, folder)))
    return outcomes


def _preview(jobs: Sequence[Job]) -> None:
    lines, total = {}, 0.0
    for job in jobs:
        for node in job.nodes:
            if node.key in lines:
                continue
            finished = job.store.has_model(node.key)
            seconds = 0.0 if finished else job.maker.rough_seconds(node)
            action = "reuse" if finished else "train" if seconds else "make"
            lines[node.key] = [
                job.study.name,
                node.name,
                action,
                _rough(seconds) if seconds else "",
            ]
            total += seconds
    show_table(["Study", "Model", "Action", "Rough time"], lines.values(), text_columns=3)
    say(f"Dry run: nothing was trained. Training would take about {_rough(total)}.")


def _rough(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def report_folders(jobs: Sequence[Job]) -> dict[Path, Job]:
    """Each study's folder, with one of its jobs. Studies that name one folder get subfolders."""
    studies: dict[Path | None, dict[str, Job]] = defaultdict(dict)
    for job in jobs:
        studies[job.settings.paths.report][job.study.name] = job
    folders = {}
    for named, group in studies.items():
        parent = (named or Path("reports")).expanduser()
        for name, job in group.items():
            folders[parent if named and len(group) == 1 else parent / name] = job
    return folders


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise TrimlabError(
            f"Cannot write to {folder}: {error.strerror}. Set paths.artifacts and paths.report."
        ) from None


def _report(job: Job, models: list[Model], skipped: dict[str, str], folder: Path) -> Results:
    store = job.store
    predictions = {"labels/val": job.data.val.labels, "labels/test": job.data.test.labels}
    for model in models:
        predictions |= {f"{model.name}/{k}": v for k, v in store.predictions(model.key).items()}
    sitting = _sitting(job, models)
    results = assemble(
        job.study,
        models,
        sitting,
        predictions,
        job.settings.budget,
        skipped=skipped,
        failed={},
        controls=[],
        searches=[],
    )
    files = {}
    for row in results.models:
        files[row.onnx] = store.onnx_path(row.key)
        if not row.encoded:
            files[row.weights] = store.weights_path(row.key)
        if row.packed:
            files[row.packed] = store.packed_path(row.key)
    ReportFolder(folder).write(results, predictions, files)
    return results


def _sitting(job: Job, models: Sequence[Model]) -> Sitting:
    """Reused while the machine, the runtime's settings and the files are the same."""
    store, settings = job.store, job.settings.measure
    files = {model.sha256: store.onnx_path(model.key) for model in models}
    conditions = machine(settings)
    key = digest(platform.node(), conditions, sorted(files))
    if not settings.fresh and (earlier := store.sitting(key)):
        return earlier
    with store.timing():
        latency = dict(zip(files, time_together(list(files.values()), settings), strict=True))
        sitting = Sitting(uuid.uuid4().hex, f"{datetime.now(UTC):%Y-%m-%d}", conditions, latency)
        if any(model.constraint for model in models):
            baseline = next(model for model in models if model.parent is None)
            sitting.sparse_kernels = compare_kernels(job.maker.network(baseline.key), settings)
    store.save_sitting(key, sitting)
    return sitting
