"""Users' checkpoints: safetensors, state dicts, timm's and Lightning's. No code in them runs."""

import argparse
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from trimlab.checkpoint.weights import Tensors
from trimlab.errors import TrimlabError, gist, listed

# Where training scripts keep the weights, in timm's order of preference.
_CONTAINERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module", "_orig_mod")


def load_into(module: nn.Module, path: Path) -> None:
    """Load every weight of `module`, or raise an error that names the layers at fault."""
    own = module.state_dict()
    found = _under_best_prefix(_read(path), own)
    # Counters and torchvision's auxiliary heads play no part in a prediction.
    missing = [k for k in own if k not in found and not k.endswith("num_batches_tracked")]
    extra = [k for k in found if k not in own and not k.lower().startswith(("aux", "n_averaged"))]
    misshapen = [
        f"{key} is {tuple(found[key].shape)} where the model has {tuple(own[key].shape)}"
        for key in own
        if key in found and found[key].shape != own[key].shape
    ]
    faults = {"Missing": missing, "Not in the model": extra, "Of another shape": misshapen}
    if lines := [f"  {fault}: {listed(keys)}" for fault, keys in faults.items() if keys]:
        advice = "Name the network that it was trained as"
        if any("pos_embed" in fault for fault in misshapen):
            advice += ", and set data.size to the side that it was trained at"
        elif 0 < len(misshapen) <= 2 and not missing + extra:
            advice += "; if it has other classes than the data, list them all in model.classes"
        raise TrimlabError("\n".join([f"{path} does not fit the model.", *lines, advice + "."]))
    own.update({key: found[key] for key in own if key in found})  # keeps the dict's metadata
    module.load_state_dict(own)


def _read(path: Path) -> Tensors:
    try:
        content = load_file(path) if path.suffix == ".safetensors" else _unpickle(path)
    except Exception as error:  # each reader has its own kinds
        reason = "it holds more than plain data" if "Weights only" in str(error) else gist(error)
        raise TrimlabError(
            f"Could not read {path} safely: {reason}. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE)."
        ) from None
    while isinstance(content, Mapping):
        inner = next((k for k in _CONTAINERS if isinstance(content.get(k), Mapping)), None)
        if inner is None:
            break
        content = content[inner]
    items = content.items() if isinstance(content, Mapping) else ()
    tensors = {_unwrapped(k): v for k, v in items if isinstance(v, torch.Tensor)}
    if not tensors:
        raise TrimlabError(
            f"{path} holds no state dict. If it is a pickled model, which cannot be read without "
            "running its code, save torch.save(model.state_dict(), FILE) instead."
        )
    return tensors


class _Inert:
    """Takes the place of each class or function that a checkpoint names, and does nothing."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _unpickle(path: Path) -> Any:
    # Checkpoints keep settings beside the weights, as objects of the training script's classes.
    stand_ins: list[Any] = [argparse.Namespace]
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(_stand_in(name), name) for name in names]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    name = name.rpartition(".")[2]
    # torch's safe reader puts items only into plain dicts.
    as_dict: dict[str, Any] = {"__new__": lambda *_: OrderedDict()}
    return type(name, (_Inert,), as_dict if name.lower().endswith("dict") else {})


def _unwrapped(key: object) -> str:
    return ".".join(part for part in str(key).split(".") if part not in _WRAPPERS)


def _under_best_prefix(tensors: Tensors, own: Tensors) -> Tensors:
    """A Lightning module, say, keeps the network under the name of its attribute."""
    names = {_unwrapped(key): key for key in own}
    votes: Counter[str] = Counter()
    for key in tensors:
        starts = [0, *(at + 1 for at, character in enumerate(key) if character == ".")]
        votes.update(key[:start] for start in starts if key[start:] in names)
    ranked = votes.most_common(2) or [("", 0)]
    if len(ranked) == 2 and ranked[1][1] == len(names):
        raise TrimlabError(
            f"The checkpoint holds two such networks, under {ranked[0][0]!r} and {ranked[1][0]!r}. "
            "Save the state dict of the one that you want."
        )
    prefix = ranked[0][0]
    inside = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    return {names.get(key, key): value for key, value in inside.items()}
