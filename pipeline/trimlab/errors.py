"""The errors that users see as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TrimlabError(Exception):
    """Something the user can put right. The message names the cause and the way out."""


class UnsupportedError(TrimlabError):
    """A step cannot handle the network that it was given."""


class DamagedError(TrimlabError):
    """A stored file is not as it was written."""


class TrainingError(TrimlabError):
    """A training cannot go on. Every process that shares it meets this at the same step."""


def gist(error: BaseException) -> str:
    """One line of a library's error, which may run to pages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong word to the right one."""
    choices = sorted(choices)
    if close := get_close_matches(word, choices, n=1, cutoff=0.75):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {listed(choices, 30)}."


def listed(items: Iterable[object], most: int = 5) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
