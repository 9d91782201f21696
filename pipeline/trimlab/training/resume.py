"""A training's state after its last finished epoch."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise

from trimlab.console import warn
from trimlab.files import digest, staged
from trimlab.records import FORMAT, Epoch, require_format

State = dict[str, torch.Tensor]


def save(path: Path, state: State, curve: list[Epoch]) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }
    epochs = [asdict(epoch) for epoch in curve]
    about = {"format": FORMAT, "curve": epochs, "checksum": _checksum(tensors, epochs)}
    with staged(path) as temporary:
        temporary.write_bytes(serialise(tensors, {"trimlab": json.dumps(about)}))


@torch.no_grad()
def restore(path: Path, state: State) -> list[Epoch]:
    """Overwrite the tensors of `state`, and return the finished epochs; none if there are none."""
    if not path.exists():
        return []
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["trimlab"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        require_format(about["format"], path)
        if about["checksum"] != _checksum(tensors, about["curve"]):
            raise ValueError
    except (SafetensorError, ValueError, KeyError, TypeError):
        warn(f"{path} is damaged, so its training starts again.")
        return []
    for name in state.keys() & tensors.keys():  # a GPU's random state is of no use to a CPU
        state[name].copy_(tensors[name])
    return [Epoch(**epoch) for epoch in about["curve"]]


def _checksum(tensors: State, epochs: object) -> str:
    values = (tensors[name].flatten().view(torch.uint8).numpy().data for name in sorted(tensors))
    return digest(epochs, *values)
