"""From finished jobs to a measured, reported and logged study."""

import platform
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile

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
        if self.job.nodes:  # a report that was only drawn again may have no files to log
            Tracker(self.job.settings.wandb, self.job.store.root).log(self.results, self.folder)


def run_jobs(jobs: Sequence[Job], redraw: bool = False) -> list[Outcome]:
    """Check every job, then train them all, then measure and report each study once.

    With `redraw`, a study whose artifacts are gone is drawn again from its report folder.
    """
    reports = _reports(jobs)
    dry_run = jobs[0].settings.dry_run
    stored = {folder: ReportFolder(folder).stored() for folder in reports}
    if redraw and not dry_run and all(_only_reported(reports[f], stored[f]) for f in reports):
        return [
            Outcome(job, folder, ReportFolder(folder).redraw(job.settings.budget))
            for folder, job in reports.items()
        ]
    for job in jobs:
        job.check()
    if dry_run:
        for job in jobs:
            job.preview()
        return []
    for folder in (*reports, *(job.store.root for job in jobs)):
        _require_writable(folder)
    for job in jobs:
        job.run()
    return [Outcome(job, folder, _report(job, folder)) for folder, job in reports.items()]


def _reports(jobs: Sequence[Job]) -> dict[Path, Job]:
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


def _only_reported(job: Job, stored: Results | None) -> bool:
    same_study = stored is not None and stored.study.id == job.study.id
    return same_study and not job.store.members(job.study.id)


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise TrimlabError(
            f"Cannot write to {folder}: {error.strerror}. Set paths.artifacts and paths.report."
        ) from None


def _report(job: Job, folder: Path) -> Results:
    store = job.store
    members = store.members(job.study.id)
    models = [store.model(member.key) for member in members if member.key]
    predictions = {"labels/val": job.data.val.labels, "labels/test": job.data.test.labels}
    for model in models:
        predictions |= {f"{model.name}/{k}": v for k, v in store.predictions(model.key).items()}
    skipped = dict(sorted((member.name, member.reason) for member in members if member.reason))
    sitting = _sitting(job, models)
    results = assemble(job.study, models, sitting, predictions, job.settings.budget, skipped)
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
            sitting.sparse_kernels = compare_kernels(job.maker.network(job.root), settings)
    store.save_sitting(key, sitting)
    return sitting
