"""From the words of a command to plain nested values, one set for each job of a sweep."""

import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trimlab.errors import TrimlabError, gist, suggest

GROUPS = ("data", "model", "recipe", "runtime", "experiment")
# Taken as typed: Hydra's grammar has its own use for the commas, brackets and = in a path.
LITERAL_KEYS = (
    *("data.root", "data.label_column", "model.checkpoint", "model.factory"),
    *("paths.artifacts", "paths.report", "inspect.json", "row", "to", "timings"),
)
MOST_JOBS = 1000

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed; at the top of the repository in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


@dataclass(frozen=True)
class Command:
    stage: str
    jobs: list[dict[str, Any]]
    #: The keys that were typed, and those among them that have several values.
    typed: frozenset[str]
    swept: frozenset[str]
    #: Each job's overrides as they would be typed for it alone, by key.
    words: list[dict[str, str]]
    #: Hydra's own overrides, which choose and set up a launcher.
    launcher: list[str]

    def typed_in(self, *groups: str) -> frozenset[str]:
        return frozenset(key for key in self.typed if key.partition(".")[0] in groups)


def parse(words: list[str]) -> Command:
    sweeping = any(word in ("-m", "--multirun") for word in words)
    words = [word for word in words if word not in ("-m", "--multirun")]
    words = [p for word in words for p in (word.split("=", 1) if word.startswith("--") else [word])]
    own_folder = Path("conf")
    if "--config-dir" in words:
        at = words.index("--config-dir")
        if at + 1 == len(words) or not Path(words[at + 1]).is_dir():
            raise TrimlabError("--config-dir needs a folder that holds recipe/ or experiment/.")
        own_folder, words = Path(words[at + 1]), words[:at] + words[at + 2 :]
    if not words or "=" in words[0]:
        raise TrimlabError("Name a stage first, as in: trimlab all data=sample")
    launcher = [word for word in words if re.match(r"\+*hydra[/.]launcher[.=]", word)]
    choices = dict(_choices(word, sweeping) for word in words[1:] if word not in launcher)
    combinations = list(itertools.islice(itertools.product(*choices.values()), MOST_JOBS + 1))
    if not 0 < len(combinations) <= MOST_JOBS:
        raise TrimlabError(f"A sweep needs 1 to {MOST_JOBS} jobs. Change its ranges.")
    chosen = [dict(zip(choices, combination, strict=True)) for combination in combinations]
    jobs = [_compose(texts, own_folder) for texts in chosen]
    swept = frozenset(key for key, values in choices.items() if len(values) > 1)
    typed = frozenset(leaf for key in choices for leaf in _leaves(key, jobs[0]))
    return Command(words[0], jobs, typed, swept, chosen, launcher)


def _leaves(key: str, values: dict[str, Any]) -> list[str]:
    """`prune={ratio:0.7}` sets prune.ratio."""
    group = None if key in GROUPS else values.get(key)
    return [f"{key}.{name}" for name in group] if isinstance(group, dict) else [key]


def _choices(word: str, sweeping: bool) -> tuple[str, list[str]]:
    """A key with the text of each value that it takes."""
    key, equals, text = word.partition("=")
    key = key.lstrip("+")
    if not equals or not text or word.startswith(("-", "~")):
        raise TrimlabError(f"{word!r} is not key=value. Quote a value that has spaces in it.")
    if key in LITERAL_KEYS:
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            return key, [text[1:-1]]
        is_list = sweeping and key in ("data.root", "model.checkpoint") and not Path(text).exists()
        return key, text.split(",") if is_list else [text]
    try:
        override = OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException as error:
        raise TrimlabError(
            f"Cannot read {word} ({gist(error)}). Quote text with odd characters: key=\"'a (b)'\"."
        ) from None
    if not override.is_sweep_override():
        return key, [text]
    if not sweeping:
        raise TrimlabError(f"{word} is a sweep. Add -m, or write a list as {key}=[{text}].")
    if not (override.is_choice_sweep() or override.is_range_sweep()):
        raise TrimlabError(f"{word} has no list of values. Use commas or range(start,stop,step).")
    values = list(itertools.islice(override.sweep_string_iterator(), MOST_JOBS + 1))
    if override.is_range_sweep():  # 0.1 + 0.2 is not 0.3, and 0.3 × 3 is below 0.9
        stop = f"{override.value().stop:.12g}"  # type: ignore[union-attr]
        values = [short for value in values if (short := f"{float(value):.12g}") != stop]
    return key, values


def _compose(chosen: dict[str, str], own_folder: Path) -> dict[str, Any]:
    overrides = [
        f"hydra.searchpath=[{json.dumps(f'file://{own_folder.resolve()}', ensure_ascii=False)}]"
    ]
    overrides = overrides if own_folder.is_dir() else []
    for key, text in chosen.items():
        if key in GROUPS:
            _require_option(key, text, own_folder)
            overrides.append(f"{key}@_global_={text}" if key == "experiment" else f"{key}={text}")
        elif re.split("[./]", key)[0] == "hydra":
            raise TrimlabError(
                f"Unknown key {key}. Of Hydra's own, only hydra/launcher and hydra.launcher.* "
                "apply; output goes to paths.artifacts and paths.report."
            )
        elif key not in LITERAL_KEYS:
            # The dataclasses know the keys and their defaults, and check them afterwards.
            overrides.append(f"++{key}={text}")
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            values: Any = OmegaConf.to_container(compose("config", overrides), resolve=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
        reason = " ".join(str(error).split())[:400] or gist(error.__cause__ or error)
        raise TrimlabError(f"Cannot read the configuration: {reason}") from None
    for key in chosen.keys() & LITERAL_KEYS:
        group, _, name = key.rpartition(".")
        target = values.setdefault(group, {}) if group else values
        if isinstance(target, dict):
            target[name] = None if chosen[key] == "null" else chosen[key]
    return values


def _require_option(group: str, name: str, own_folder: Path) -> None:
    built_in, own = ({p.stem for p in (f / group).glob("*.yaml")} for f in (CONF, own_folder))
    if name not in built_in | own:
        raise TrimlabError(
            f"There is no {group}={name}. {suggest(name, built_in | own)} "
            f"Your own go in {own_folder / group}/NAME.yaml."
        )
    files = [folder / group / f"{name}.yaml" for folder in (CONF, own_folder)]
    # Hydra would take the built-in one without a word.
    if name in built_in & own and files[0].read_bytes() != files[1].read_bytes():
        raise TrimlabError(f"{files[1]} has the name of a built-in {group}. Rename it.")
