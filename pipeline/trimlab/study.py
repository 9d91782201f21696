"""From finished jobs to a measured, reported and logged study."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from trimlab.errors import TrimlabError
from trimlab.job import Job
from trimlab.measure.latency import machine
from trimlab.preview import preview
from trimlab.records import Model, Results
from trimlab.report import terminal
from trimlab.report.folder import ReportFolder
from trimlab.report.results import assemble
from trimlab.search.rounds import search, summaries
from trimlab.sitting import measure
from trimlab.tracking import Tracker

Work = Callable[[Sequence[Job]], None]


@dataclass(frozen=True)
class Outcome:
    job: Job
    folder: Path
    results: Results

    def announce(self) -> None:
        terminal.show(self.results, self.folder)
        Tracker(self.job.settings.wandb, self.job.store.root).log(self.results, self.folder)


def train_in_turn(jobs: Sequence[Job]) -> None:
    for job in jobs:
        job.make(job.nodes)


def search_in_turn(jobs: Sequence[Job], started: float) -> None:
    if not jobs[0].settings.measure.takes_onnx:
        raise TrimlabError("The search times ONNX files. Choose ONNX Runtime or OpenVINO.")
    for job in jobs:
        job.make(job.nodes)
        if not job.failed:
            search(job, started)
        started = time.perf_counter()


def run_jobs(jobs: Sequence[Job], work: Work = train_in_turn) -> list[Outcome]:
    """Check every job, then do the `work`, then measure and report each study once."""
    reports = report_folders(jobs)
    for folder in reports:
        ReportFolder(folder).stored()
    for job in jobs:
        machine(job.settings.measure)
        job.store.finished(job.study.id)  # refuses what a newer trimlab stored
        job.check()
    if jobs[0].settings.dry_run:
        preview(jobs)
        return []
    for folder in (*reports, *(job.store.root for job in jobs)):
        _require_writable(folder)
    work(jobs)
    outcomes = []
    for folder, job in reports.items():
        # Listed under the lock, so that of two runs the later report has the rows of both.
        with job.store.lock("reporting"):
            if models := job.store.finished(job.study.id):
                own = [other for other in jobs if other.study.id == job.study.id]
                outcomes.append(Outcome(job, folder, _report(own, models, folder)))
    if not outcomes:
        raise TrimlabError(f"No model was made: {next(iter(jobs[0].failed.values()))}.")
    return outcomes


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


def _report(jobs: Sequence[Job], models: list[Model], folder: Path) -> Results:
    job, store = jobs[-1], jobs[-1].store
    stored = ReportFolder(folder).stored()
    measured = measure(job, models, stored.sitting if stored else None)
    names = {model.name for model in measured.models}
    skipped = {name: cause for own in jobs for name, cause in own.skipped.items()}
    failed = {name: cause for own in jobs for name, cause in own.failed.items()}
    if stored and stored.study.id == job.study.id and not job.chains:
        # It tried no recipe, so what went wrong with them still stands.
        made = {model.name for model in models}
        skipped |= {name: cause for name, cause in stored.skipped.items() if name not in made}
        failed |= {name: cause for name, cause in stored.failed.items() if name not in made}
    results = assemble(
        job.study,
        measured.models,
        measured.sitting,
        measured.predictions,
        job.settings.budget,
        skipped=measured.left_out | skipped,
        failed=failed,
        controls=[c for c in store.controls(job.study.id) if {c.row, c.control} <= names],
        searches=summaries(job, measured.models),
    )
    files = {}
    for row in results.models:
        files[row.onnx] = store.onnx_path(row.key)
        if not row.encoded:
            files[row.weights] = store.weights_path(row.key)
        if row.packed:
            files[row.packed] = store.packed_path(row.key)
    ReportFolder(folder).write(results, measured.predictions, files)
    return results
