"""Which compressed version of this image classifier should I ship?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trimlab.errors import TrimlabError

if TYPE_CHECKING:
    from trimlab.api import compare, load

__all__ = ["TrimlabError", "compare", "load"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: `trimlab --help` and the timing process must not wait for torch.
    if name in ("compare", "load"):
        return getattr(import_module("trimlab.api"), name)
    raise AttributeError(f"module 'trimlab' has no attribute {name!r}")
