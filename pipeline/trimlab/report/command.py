"""The command that remakes a row, in Hydra's override grammar and quoted for a shell."""

import re
import shlex
from collections.abc import Mapping

from trimlab.records import Row, Study

_PLAIN_WORD = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z_][\w.-]*", re.IGNORECASE | re.ASCII)


def remake_command(study: Study, row: Row) -> str | None:
    """None where the records do not hold enough to say."""
    if study.overrides is None or (row.parent is not None and not row.recipe):
        return None
    words = [*study.overrides, f"seed={row.seed}"]
    if row.parent is None:
        return shlex.join(["trimlab", "baseline", *words])
    steps = [{name: own} if own else name for step in row.recipe for name, own in step.items()]
    return shlex.join(["trimlab", "run", *words, f"recipe.steps={hydra_value(steps)}"])


def hydra_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_key(key)}:{hydra_value(inner)}" for key, inner in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(hydra_value, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, int | float):
        return str(value).lower()
    text = str(value)
    if _PLAIN_WORD.fullmatch(text):
        return text
    # A backslash escapes only before a quote, the closing one included.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + (m[2] and '\\"'), text) + '"'


def _key(key: object) -> str:
    """Keys cannot be quoted."""
    return re.sub(r"[\\()\[\]{}:=, ]", r"\\\g<0>", str(key))
