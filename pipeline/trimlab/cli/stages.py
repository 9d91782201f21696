"""What each stage does with its settings."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from trimlab import options, plan, steps
from trimlab.baseline.origin import Baseline
from trimlab.bundle import read_timings, write_bundle
from trimlab.cli.keys import check_keys, reads, refuse_unused, trains
from trimlab.cli.launch import fan_out
from trimlab.cli.overrides import Command
from trimlab.console import console, say
from trimlab.data.dataset import Data
from trimlab.errors import TrimlabError, suggest
from trimlab.handover import hand_over, hand_over_untouched
from trimlab.housekeeping import keep_house
from trimlab.inspection import inspect_model
from trimlab.job import Job
from trimlab.loading import load_data
from trimlab.measure.latency import MeasureSettings
from trimlab.paper import write_tables
from trimlab.records import Budget, Results
from trimlab.report import terminal
from trimlab.report.folder import ReportFolder
from trimlab.settings import Settings, read_settings
from trimlab.study import Work, report_folders, run_jobs, search_in_turn, train_in_turn
from trimlab.training import ranks
from trimlab.training.device import keep_freed_memory

# These choose the study; without them, a command means the default one.
_STUDY_KEYS = ("data", "model", "train", "experiment")
# These can work from a report folder alone.
_FROM_RECORDS = ("report", "export", "bundle")


def run(command: Command, started: float) -> int:
    stage = command.stage
    reads(stage)  # a wrong stage explains more than the keys that come with it
    sweep = [read_settings(values) for values in command.jobs]
    check_keys(command, sweep)
    settings = sweep[0]
    if command.launcher:  # the workers choose their own device; a login node may have no GPU
        sweep = [replace(own, device="cpu") for own in sweep]
    if ranks.under_torchrun():
        return _run_together(command, sweep)
    if stage == "artifacts":
        keep_house(settings.paths.artifacts.expanduser(), settings.delete)
    elif stage == "inspect":
        about_data = command.typed_in("data") - {"data.size"}
        inspect_model(settings, sized_by_data=bool(about_data) or settings.model.family == "vgg")
    elif stage == "paper":
        folder = (settings.paths.report or Path("reports/mobilenet_paper")).expanduser()
        say(f"Wrote {write_tables(folder, settings.measure)}")
    elif stage == "export" and settings.row == "untouched":
        _list_files(hand_over_untouched(settings))
    elif stage in _FROM_RECORDS and (named := _folder_alone(command, settings)):
        _from_records(command, settings, named)
    else:
        return _run_study(command, _jobs(command, sweep), _work(command, started))
    return 0


def _work(command: Command, started: float) -> Work:
    if command.stage == "search":
        return partial(search_in_turn, started=started)
    if not command.launcher:
        return train_in_turn

    def launched(jobs: Sequence[Job]) -> None:
        fan_out(command, jobs)
        train_in_turn(jobs)  # finds them made, and enrols them in every study that shares them

    return launched


def _run_together(command: Command, sweep: list[Settings]) -> int:
    if not trains(command.stage) or command.launcher or sweep[0].dry_run:
        raise TrimlabError("torchrun only spreads training. Run this command without it.")

    def lead(jobs: Sequence[Job]) -> None:
        ranks.wait()
        train_in_turn(jobs)
        ranks.from_leader(None)
        ranks.leave()  # so the others end, and the machine is quiet for the timing

    ranks.join()
    if ranks.leads():
        return _run_study(command, _jobs(command, sweep), lead)
    console.quiet = True
    keep_freed_memory()
    ranks.wait()  # until the leader has decoded the images
    planned: dict[str, Callable[[], None]] = {}
    for job in _jobs(command, sweep):
        job.check()
        planned |= {node.key: partial(job.maker.follow, node) for node in job.nodes}
    while key := ranks.from_leader():
        planned[key]()
    ranks.leave()
    return 0


def _jobs(command: Command, sweep: list[Settings]) -> list[Job]:
    chains = [plan.chains_for(command.stage, settings) for settings in sweep]
    loaded: dict[object, Data] = {}
    jobs = []
    for settings, own, words in zip(sweep, chains, command.words, strict=True):
        baseline, source = Baseline(settings.model), (settings.data, settings.model)
        if source not in loaded:
            loaded[source] = load_data(settings, baseline)
        overrides = [f"{k}={v}" for k, v in words.items() if k.partition(".")[0] in _STUDY_KEYS]
        jobs.append(Job(settings, own, baseline, loaded[source], overrides))
    used = set().union(*(plan.used_step_keys(job.chains, job.situation) for job in jobs))
    refuse_unused(command.stage, command.typed_in(*steps.built_in()) - used)
    return jobs


def _run_study(command: Command, jobs: list[Job], work: Work) -> int:
    keep_freed_memory()
    stage, job = command.stage, jobs[0]
    if len(jobs) == 1:
        (folder,) = map(ReportFolder, report_folders(jobs))
        stored = folder.stored()
        if stored and stored.study.id != job.study.id:
            _refuse_to_displace(command, folder, stored)
            stored = None
        if stage in _FROM_RECORDS and stored and _is_current(command, job, stored):
            _from_records(command, job.settings, folder)
            return 0
        if stage in ("measure", *_FROM_RECORDS):
            jobs = [_continued(command, job, stored)]
    outcomes = run_jobs(jobs, work)
    for outcome in outcomes:
        if stage in ("export", "bundle") or outcome.job.settings.timings:
            _from_records(command, outcome.job.settings, ReportFolder(outcome.folder))
        else:
            outcome.announce()
    if stage == "search":  # losing a finalist is part of searching
        unmet = any(outcome.results.best is None for outcome in outcomes)
        return 1 if unmet or any(job.root.name in job.failed for job in jobs) else 0
    return 1 if any(job.failed for job in jobs) else 0


def _folder_alone(command: Command, settings: Settings) -> ReportFolder | None:
    """Given only a report folder, its records are the study: no images or weights are needed."""
    own_network = {"model", "model.factory"} if settings.program else set()
    others = command.typed_in(*_STUDY_KEYS, "seed", *_retiming(command)) - own_network
    if others or settings.paths.report is None:
        return None
    folder = ReportFolder(settings.paths.report.expanduser())
    return folder if folder.stored() else None


def _is_current(command: Command, job: Job, stored: Results) -> bool:
    wanted = {model.key for model in job.store.finished(job.study.id)}
    wanted |= {job.root.key} if "seed" in command.typed else set()
    reported = {row.key for row in stored.models}
    return wanted <= reported and not command.typed_in(*_retiming(command))


def _retiming(command: Command) -> tuple[str, ...]:
    """A bundle's measure keys are for the device."""
    return ("dry_run",) if command.stage == "bundle" else ("dry_run", "measure", "runtime")


def _refuse_to_displace(command: Command, folder: ReportFolder, stored: Results) -> None:
    if command.stage not in ("all", "search") and not command.typed_in(*_STUDY_KEYS):
        raise TrimlabError(
            f"{folder.path} holds the study {stored.study.name}, but this command is about the "
            "default study. Repeat that study's data, model and train keys."
        )


def _continued(command: Command, job: Job, stored: Results | None) -> Job:
    """These stages add no row, and keep the report's conditions unless told otherwise."""
    settings, models = job.settings, job.store.finished(job.study.id)
    if command.stage == "export":
        _require_row(command, job, {model.name for model in models})
    if models and "seed" not in command.typed:
        settings = replace(settings, seed=min(model.seed for model in models))
    if stored:
        settings = replace(settings, budget=_budget(command, stored))
    if stored and command.stage != "measure":
        machine = stored.sitting.machine | {"runtime": stored.sitting.machine.get("engine")}
        before = {key: machine[key] for key in MeasureSettings().request() if machine.get(key)}
        asked = before | command.jobs[0].get("measure", {})
        settings = replace(settings, measure=options.build(MeasureSettings, asked, "measure"))
    return Job(settings, [], job.maker.baseline, job.data, job.study.overrides)


def _require_row(command: Command, job: Job, names: set[str]) -> None:
    """Only a baseline would be made, and never the default one in place of the user's own."""
    row = job.settings.row
    advice = "Give the paths.report that your run printed, or repeat its data and model keys."
    elsewhere = job.settings.paths.report or job.store.studies()
    if not names and elsewhere and not command.typed_in(*_STUDY_KEYS):
        raise TrimlabError(f"The default study has no models to export. {advice}")
    if row not in {"best", job.root.name, *names}:
        hint = suggest(row, names) if names else advice
        raise TrimlabError(f"The study {job.study.name} has no row {row}. {hint}")


def _from_records(command: Command, settings: Settings, folder: ReportFolder) -> None:
    stored = folder.results()
    budget = _budget(command, stored)
    if command.stage == "report":
        timings = settings.timings and settings.timings.expanduser()
        sitting = read_timings(timings, stored, folder.path) if timings else None
        terminal.show(folder.redraw(budget, sitting), folder.path)
    elif command.stage == "bundle":
        path = write_bundle(stored, folder.path, settings)
        say(f"Wrote {path}. On a device with NumPy and ONNX Runtime, run: python3 {path.name}")
    else:
        _list_files(hand_over(folder.judged_by(budget), folder.path, settings))


def _budget(command: Command, stored: Results) -> Budget:
    return options.build(
        Budget, asdict(stored.budget) | command.jobs[0].get("budget", {}), "budget"
    )


def _list_files(paths: list[Path]) -> None:
    for path in paths:
        say(f"Wrote {path}")
