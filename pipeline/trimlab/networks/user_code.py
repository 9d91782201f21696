"""Find a user's own factory or step from the name that they gave. Never from a stored file."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from trimlab.errors import TrimlabError, gist
from trimlab.files import file_digest


def find(name: str) -> Any:
    """`module.name`, `module:name` or `path/to/file.py:name`, from the working folder."""
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).expanduser().resolve().parent, Path(module).stem
    if not module:
        raise TrimlabError(f"{name!r} does not name a module. Write it as my_file.py:{name}.")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:  # importing runs the user's code
        raise TrimlabError(f"Could not load {name}: {gist(error)}.") from None


def source_digest(thing: Any) -> str:
    """A hash of the file that defines `thing`, or its bytecode if it comes from a notebook."""
    module = inspect.getmodule(thing)
    if (file := getattr(module, "__file__", None)) and Path(file).is_file():
        return file_digest(Path(file))
    functions = [f for _, f in inspect.getmembers(thing, inspect.isfunction)]
    codes = [function.__code__ for function in functions]
    constants = [[c for c in code.co_consts if not inspect.iscode(c)] for code in codes]
    return repr([[code.co_code, code.co_names] for code in codes] + constants)
