"""The methods. The step called `name` is the class of that name in the module of that name."""

import pkgutil
from functools import cache
from importlib import import_module

from trimlab.errors import TrimlabError, UnsupportedError, suggest
from trimlab.networks import user_code
from trimlab.networks.network import Network
from trimlab.steps.base import Context, Encoded, Encoding, Method, Step, Trained

__all__ = ["Context", "Encoded", "Encoding", "Network", "Step", "Trained", "UnsupportedError"]


@cache
def built_in() -> dict[str, type[Method]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    modules = {name: import_module(f"{__name__}.{name}") for name in names}
    found = {name: getattr(module, name.capitalize(), None) for name, module in modules.items()}
    return {name: kind for name, kind in found.items() if kind and issubclass(kind, Method)}


def find(name: str) -> type[Method]:
    """A built-in step, or a user's own as `module.Class`."""
    if name in built_in():
        return built_in()[name]
    if "." not in name and ":" not in name:
        raise TrimlabError(f"Unknown step {name}. {suggest(name, built_in())}")
    kind = user_code.find(name)
    if not (isinstance(kind, type) and issubclass(kind, Step | Encoding)):
        raise TrimlabError(f"{name} is not a step. Derive it from trimlab.steps.Step or Trained.")
    return kind
