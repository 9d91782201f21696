"""Terminal output. Markup is off, so that users' names and paths stay text."""

import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style, soft_wrap=True)


def warn(message: str) -> None:
    say(message, "yellow")


def program(name: str) -> str:
    """How to type one of this environment's commands: under make, they are not on the PATH."""
    path = Path(sys.executable).with_name(name)
    if shutil.which(name) or not path.exists():
        return name
    return shlex.quote(
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    )


def progress_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal or console.is_jupyter),
    )


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` are text and whose others are figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        if position < text_columns:
            table.add_column(title, overflow="fold")
        else:
            table.add_column(title, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    # A pipe or a log file has no width to fit.
    (console if console.is_terminal else Console(markup=False, emoji=False, width=200)).print(table)
