"""A network as safetensors, with the base network's name and the edits that lead from it."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import nn

from trimlab.data.images import Preprocess
from trimlab.errors import TrimlabError, gist
from trimlab.networks import zoo
from trimlab.networks.edits import apply_edits, assign_tensors, find_edits
from trimlab.networks.network import Blueprint, Network
from trimlab.records import FORMAT, require_format

Tensors = dict[str, torch.Tensor]
#: Makes a new copy of a user's own base network.
Factory = Callable[[], nn.Module]


def describe(network: Network) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "blueprint": asdict(network.blueprint),
        "edits": find_edits(network.base_outline, network.body),
        "preprocess": asdict(network.preprocess),
        "resolution": network.resolution,
        "classes": network.classes,
        "mean": network.mean.flatten().tolist(),
        "std": network.std.flatten().tolist(),
        "constraint": network.constraint,
    }


def tensors_of(network: Network) -> Tensors:
    state = network.body.state_dict()
    return {name: t.clone(memory_format=torch.contiguous_format) for name, t in state.items()}


def rebuild(description: dict[str, Any], tensors: Tensors, factory: Factory | None) -> Network:
    blueprint = Blueprint(**description["blueprint"])
    if blueprint.family == "custom" and factory is None:
        raise TrimlabError(
            f"This model was made from your own {blueprint.name}, whose code is never stored. "
            "Pass an instance of it as base=... (on the command line, model.factory=...)."
        )
    with torch.random.fork_rng(devices=[]):
        body = factory() if blueprint.family == "custom" and factory else zoo.base(blueprint)
    preprocess = Preprocess(**description["preprocess"])
    classes, mean, std = (description[key] for key in ("classes", "mean", "std"))
    network = Network(body, blueprint, preprocess, classes, mean, std)
    network.resolution, network.constraint = description["resolution"], description["constraint"]
    try:
        network.body = apply_edits(body, description["edits"])
        assign_tensors(network.body, tensors)
    except AttributeError as error:
        raise TrimlabError(
            f"The stored model is not of this base network: {gist(error)}."
        ) from None
    return network.eval()


def save(network: Network, path: Path) -> None:
    path.write_bytes(serialise(tensors_of(network), {"trimlab": json.dumps(describe(network))}))


def load(path: Path, factory: Factory | None = None) -> Network:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["trimlab"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise TrimlabError(
            f"{path} is missing, damaged or not a trimlab model ({gist(error)})."
        ) from None
    require_format(description.get("format"), path)
    return rebuild(description, tensors, factory)
