"""The structural edits that lead from a base network to a changed one, as plain JSON.

They are found by comparing the two, so a step records nothing: it changes the modules, and
whatever it built from torch.nn's layers can be stored. Only torch.nn is ever looked up by name.
"""

import inspect
from typing import Any

import torch
from torch import nn

from trimlab.errors import TrimlabError, UnsupportedError

Outline = dict[str, tuple[type, dict[str, Any]]]
Edit = dict[str, Any]


def outline(root: nn.Module) -> Outline:
    """Each module's class and plain attributes, by path."""
    return {
        path: (type(module), {k: v for k, v in vars(module).items() if _is_plain(k, v)})
        for path, module in root.named_modules(remove_duplicate=False)
    }


def find_edits(base: Outline, root: nn.Module) -> list[Edit]:
    now = outline(root)
    edits: list[Edit] = []
    rebuilt = set()
    for path, (kind, attributes) in now.items():
        if path not in base or base[path][0] is not kind or _parent(path) in rebuilt:
            edits.append({"at": path, **_construction(path, root.get_submodule(path))})
            rebuilt.add(path)
        elif values := dict(
            item for item in attributes.items() if item not in base[path][1].items()
        ):
            edits.append({"at": path, "set": values})
    gone = [path for path in base if path not in now and _parent(path) in now.keys() - rebuilt]
    return edits + [{"at": path, "remove": True} for path in gone]


def apply_edits(root: nn.Module, edits: list[Edit]) -> nn.Module:
    """Give `root` the edited structure. Its tensors are to be replaced afterwards."""
    for edit in edits:
        path = edit["at"]
        if "layer" in edit and not path:
            root = _construct(edit)
        elif "layer" in edit:
            root.set_submodule(path, _construct(edit))
        elif "set" in edit:
            vars(root.get_submodule(path)).update(_with_tuples(edit["set"]))
        else:
            delattr(root.get_submodule(path.rpartition(".")[0]), path.rpartition(".")[2])
    return root


def assign_tensors(root: nn.Module, tensors: dict[str, torch.Tensor]) -> None:
    """Like `load_state_dict`, but the stored shapes win."""
    for name in root.state_dict().keys() | tensors.keys():
        path, _, leaf = name.rpartition(".")
        module, tensor = root.get_submodule(path), tensors.get(name)
        if tensor is None and leaf != "bias":
            raise TrimlabError(f"The stored weights lack {name}: they are of another network.")
        if tensor is not None and leaf in module._parameters:
            tensor = nn.Parameter(tensor)
        setattr(module, leaf, tensor)


def _construction(path: str, module: nn.Module) -> Edit:
    kind = type(module)
    if getattr(nn, kind.__name__, None) is not kind:
        raise UnsupportedError(
            f"it adds a {kind.__name__} at {path}, and only torch.nn's layers can be stored"
        )
    names = [n for n in inspect.signature(kind).parameters if _is_plain(n, vars(module).get(n, []))]
    arguments = {name: getattr(module, name) for name in names}
    if isinstance(module, nn.Conv2d | nn.Linear):
        arguments["bias"] = module.bias is not None
    return {"layer": kind.__name__, "arguments": arguments}


def _construct(edit: Edit) -> nn.Module:
    kind = getattr(nn, edit["layer"], None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TrimlabError(f"The stored model names {edit['layer']!r}, which is no torch.nn layer.")
    with torch.device("meta"):
        return kind(**_with_tuples(edit["arguments"]))


def _is_plain(name: str, value: object) -> bool:
    items = value if isinstance(value, tuple) else (value,)
    public = not name.startswith("_") and name != "training"
    return public and all(item is None or type(item) in (bool, int, float, str) for item in items)


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}


def _parent(path: str) -> str | None:
    return path.rpartition(".")[0] if path else None
