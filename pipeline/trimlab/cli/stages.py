"""What each stage does with its settings, and which settings it has any use for."""

from collections.abc import Iterable
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

from trimlab import options, plan, steps
from trimlab.cli.overrides import Command
from trimlab.console import say, show_table
from trimlab.data.dataset import Data
from trimlab.errors import TrimlabError, listed, suggest
from trimlab.handover import hand_over, hand_over_untouched
from trimlab.inspection import inspect_model
from trimlab.job import Job, load_data
from trimlab.paper import write_tables
from trimlab.records import Budget
from trimlab.report import terminal
from trimlab.report.folder import ReportFolder
from trimlab.settings import Settings, read_settings
from trimlab.steps.origin import Baseline
from trimlab.study import run_jobs
from trimlab.training.device import keep_freed_memory

_STUDY = ("data", "model", "train", "seed", "device", "measure", "budget", "wandb", "dry_run")
_EXPORT = ("row", "to", "program", "overwrite")
# The groups and keys that each stage reads, besides the settings of its steps.
_READS = {
    "all": (*_STUDY, "methods", "encodings", "recipes"),
    "run": (*_STUDY, "recipe"),
    "baseline": _STUDY,
    "measure": _STUDY,
    "report": _STUDY,
    "export": (*_STUDY, *_EXPORT),
    "inspect": ("data", "model", "measure", "inspect"),
    "paper": ("measure",),
}
_ALWAYS_READ = ("experiment", "paths")


def run(command: Command) -> int:
    stage, reads = command.stage, _reads(command.stage)
    sweep = [read_settings(values) for values in command.jobs]
    for key in sorted(command.swept):
        if stage in ("inspect", "paper", "export") or _group(key) in ("measure", "budget", "wandb"):
            raise TrimlabError(f"{key} cannot be swept in `{stage}`. Run once for each value.")
    groups = {*reads, *_ALWAYS_READ, *(steps.built_in() if stage in ("all", "run") else [stage])}
    _refuse_unused(stage, (key for key in command.typed if _group(key) not in groups))
    _refuse_unused(stage, command.typed.intersection(*map(_without_effect, sweep)))
    settings = sweep[0]
    if stage == "inspect":
        about_data = any(_group(key) == "data" for key in command.typed - {"data.size"})
        sized_by_hand = settings.inspect.size or settings.model.family != "vgg"
        inspect_model(settings, sized_by_data=about_data or not sized_by_hand)
    elif stage == "paper":
        folder = (settings.paths.report or Path("reports/mobilenet_paper")).expanduser()
        say(f"Wrote {write_tables(folder, settings.measure)}")
    elif stage == "export" and settings.row == "untouched":
        _refuse_unused(
            stage,
            (
                k
                for k in command.typed
                if _group(k) not in ("model", "paths", "row", "to", "overwrite")
            ),
        )
        _list_files(hand_over_untouched(settings))
    elif stage in ("report", "export") and _names_only_a_folder(command):
        _from_records(stage, settings, command.jobs[0].get("budget", {}))
    else:
        return _train_and_report(command, sweep)
    return 0


def describe(stage: str) -> None:
    """A stage's keys with their defaults."""
    defaults = Settings()
    groups = {name: getattr(defaults, name) for name in (*_reads(stage), "paths")}
    own = defaults.methods + defaults.encodings if stage == "all" else [stage]
    rows = []
    for name in filter(steps.built_in().__contains__, own):
        kind = steps.built_in()[name]
        rows += [(f"{name}.{f.name}", kind.spread.get(f.name, f.default)) for f in fields(kind)]
    for name, value in groups.items():
        inner = asdict(value).items() if is_dataclass(value) else [("", value)]  # type: ignore[arg-type]
        rows += [(f"{name}.{key}".rstrip("."), default) for key, default in inner]
    show_table(["Key", "Default"], ([key, _shown(value)] for key, value in rows), text_columns=2)
    say("A default of - is unset, or chosen from the data.")


def _train_and_report(command: Command, sweep: list[Settings]) -> int:
    keep_freed_memory()
    stage = command.stage
    chains = [plan.chains_for(stage, settings) for settings in sweep]
    loaded: dict[object, Data] = {}
    jobs = []
    for settings, own in zip(sweep, chains, strict=True):
        baseline, source = Baseline(settings.model), (settings.data, settings.model)
        if source not in loaded:
            loaded[source] = load_data(settings, baseline)
        jobs.append(Job(settings, own, baseline, loaded[source]))
    used = set().union(*(plan.used_step_keys(job.chains, job.situation) for job in jobs))
    _refuse_unused(stage, (k for k in command.typed - used if _group(k) in steps.built_in()))
    if stage == "export":
        _require_row(jobs[0])
    asks_for_timing = any(_group(key) == "measure" for key in command.typed)
    for outcome in run_jobs(jobs, redraw=stage in ("report", "export") and not asks_for_timing):
        if stage == "export":
            _list_files(hand_over(outcome.results, outcome.folder, outcome.job.settings))
        else:
            outcome.announce()
    return 1 if any(job.failed for job in jobs) else 0


def _require_row(job: Job) -> None:
    """Only the baseline would be made, so any other row must exist already."""
    names = {member.name for member in job.store.members(job.study.id) if member.key}
    row = job.settings.row
    if row not in {"best", job.root.name, *names}:
        hint = suggest(row, names) if names else "Give paths.report, or run `trimlab all` first."
        raise TrimlabError(f"The study {job.study.name} has no row {row}. {hint}")


def _names_only_a_folder(command: Command) -> bool:
    """Then the folder's records are the study, and neither images nor weights are needed."""
    allowed = {"paths.report", "paths.artifacts", *_EXPORT}
    if "program" in command.typed:
        allowed |= {"model", "model.factory"}
    others = [key for key in command.typed - allowed if _group(key) not in ("budget", "wandb")]
    folder = command.jobs[0].get("paths", {}).get("report")
    return bool(folder and not others and ReportFolder(Path(folder).expanduser()).stored())


def _from_records(stage: str, settings: Settings, asked: dict[str, Any]) -> None:
    assert settings.paths.report
    folder = ReportFolder(settings.paths.report.expanduser())
    budget = options.build(Budget, asdict(folder.results().budget) | asked, "budget")
    if stage == "report":
        terminal.show(folder.redraw(budget), folder.path)
    else:
        _list_files(hand_over(folder.judged_by(budget), folder.path, settings))


def _reads(stage: str) -> tuple[str, ...]:
    if stage not in _READS and stage not in steps.built_in():
        known = [*_READS, *steps.built_in(), "predict"]
        raise TrimlabError(f"Unknown stage {stage}. {suggest(stage, known)}")
    return _READS.get(stage, _STUDY)


def _without_effect(settings: Settings) -> set[str]:
    keys = {f"data.{key}" for key in settings.data.unused()}
    keys |= {f"model.{key}" for key in settings.model.unused()}
    if settings.model.checkpoint:
        keys |= {f"train.{field.name}" for field in fields(settings.train)}
    return keys


def _refuse_unused(stage: str, keys: Iterable[str]) -> None:
    if unused := sorted(keys):
        raise TrimlabError(
            f"{listed(unused)} would have no effect: `{stage}` does not use "
            f"{'it' if len(unused) == 1 else 'them'} with these settings. Leave "
            f"{'it' if len(unused) == 1 else 'them'} out, or choose the stage, data, model or "
            "loss that does."
        )


def _list_files(paths: list[Path]) -> None:
    for path in paths:
        say(f"Wrote {path}")


def _group(key: str) -> str:
    return key.partition(".")[0]


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(str, value))}]"
    return "-" if value in (None, MISSING) else str(value).lower()
