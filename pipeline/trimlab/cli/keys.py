"""Which keys each stage has any use for."""

from collections.abc import Iterable, Sequence
from dataclasses import MISSING, asdict, fields, is_dataclass

from trimlab import steps
from trimlab.cli.overrides import Command
from trimlab.console import say, show_table
from trimlab.errors import TrimlabError, listed, suggest
from trimlab.settings import Settings

_UNLOGGED = ("data", "model", "train", "seed", "device", "measure", "budget", "dry_run")
_STUDY = (*_UNLOGGED, "wandb")
# The groups and keys that each stage reads, besides the settings of its steps.
_READS = {
    "all": (*_STUDY, "methods", "encodings", "recipes", "controls"),
    "search": (*_STUDY, "search"),
    "run": (*_STUDY, "recipe", "controls"),
    "baseline": _STUDY,
    "measure": _STUDY,
    "report": (*_STUDY, "timings"),
    "bundle": (*(group for group in _UNLOGGED if group != "budget"), "to", "overwrite"),
    "artifacts": ("delete",),
    "export": (*_UNLOGGED, "row", "to", "program", "overwrite"),
    "inspect": ("data", "model", "measure", "inspect"),
    "paper": ("measure",),
}
# Keys within those groups that a stage has no use for.
_IGNORES = {"bundle": {"measure.fresh"}, "artifacts": {"paths.report"}}
_UNTOUCHED_EXPORT = ("model", "row", "to", "overwrite")
_ONNX_RUNTIME_ALONE = ("inspect", "paper", "bundle")
_ALWAYS_READ = ("experiment", "paths")


def reads(stage: str) -> tuple[str, ...]:
    if stage not in _READS and stage not in steps.built_in():
        known = [*_READS, *steps.built_in(), "predict", "compare"]
        raise TrimlabError(f"Unknown stage {stage}. {suggest(stage, known)}")
    return _READS.get(stage, (*_STUDY, "controls"))


def trains(stage: str) -> bool:
    """Whether all that it will train is known beforehand, and can be shared out."""
    return stage in ("all", "run", "baseline", *steps.built_in())


def check_keys(command: Command, sweep: Sequence[Settings]) -> None:
    """All that can be known without the data; the steps' own keys are checked with the plan."""
    stage = command.stage
    groups = {*reads(stage), *(steps.built_in() if stage in ("all", "run") else [stage])}
    groups |= {"runtime"} if "measure" in groups and stage not in _ONNX_RUNTIME_ALONE else set()
    if stage == "export" and sweep[0].row == "untouched":
        groups = {*_UNTOUCHED_EXPORT}
    refuse_unused(stage, command.typed - command.typed_in(*groups, *_ALWAYS_READ))
    refuse_unused(stage, command.typed.intersection(*(_without_effect(stage, s) for s in sweep)))
    runtime = sweep[0].measure
    if stage in _ONNX_RUNTIME_ALONE and runtime.runtime != "onnxruntime":
        raise TrimlabError(f"`{stage}` times with ONNX Runtime on the CPU. Leave the runtime out.")
    if command.launcher and not trains(stage):
        refuse_unused(stage, command.launcher)
    once = stage in ("inspect", "paper", "export", "bundle", "artifacts")
    fixed = (
        command.typed
        if once
        else command.typed_in("measure", "runtime", "budget", "wandb", "dry_run")
    )
    if swept := command.swept & fixed:
        raise TrimlabError(
            f"{listed(swept)} cannot be swept in `{stage}`. Run once for each value."
        )


def refuse_unused(stage: str, keys: Iterable[str]) -> None:
    if unused := sorted(keys):
        them = "it" if len(unused) == 1 else "them"
        raise TrimlabError(
            f"{listed(unused)} would have no effect: `{stage}` does not use {them} with these "
            f"settings. Leave {them} out, or choose the stage, data, model or loss that does."
        )


def describe(stage: str) -> None:
    """Print a stage's keys with their defaults."""
    defaults = Settings()
    groups = {name: getattr(defaults, name) for name in (*reads(stage), "paths")}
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


def _without_effect(stage: str, settings: Settings) -> set[str]:
    keys = {"budget.minutes"} if stage != "search" else set()
    keys |= _IGNORES.get(stage, set()) | ({"search.drops"} if settings.budget.given else set())
    keys |= {f"data.{key}" for key in settings.data.unused()}
    keys |= {f"model.{key}" for key in settings.model.unused()}
    if settings.model.checkpoint:
        return keys | {f"train.{field.name}" for field in fields(settings.train)}
    return keys | {"data.unseen"}


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(str, value))}]"
    return "-" if value in (None, MISSING) else str(value).lower()
