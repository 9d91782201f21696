"""The processes that `torchrun` starts. The first leads: it alone writes, prints and logs, and it
tells the others which model to train with it. Without torchrun, there is only the leader."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from trimlab.errors import TrainingError, gist

# The others wait while the leader exports, or for a model that another run is making.
_PATIENCE = timedelta(days=7)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def join() -> None:
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # NCCL refuses two processes on one GPU.
    own_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
    dist.init_process_group("cpu:gloo,cuda:nccl" if own_gpu else "gloo", timeout=_PATIENCE)


def leave() -> None:
    dist.destroy_process_group()


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def leads() -> bool:
    return rank() == 0


def from_leader(order: str | None = None) -> str | None:
    """The leader's `order`, in every process. None dismisses the others."""
    message = [order]
    if count() > 1:
        dist.broadcast_object_list(message, device=torch.device("cpu"))
    return message[0]


class OutOfStepError(Exception):
    """The leader failed alone, and the others wait for it in the middle of a training."""


@contextmanager
def leading(key: str) -> Iterator[None]:
    from_leader(key)
    try:
        yield
    except TrainingError:
        raise
    except Exception as error:
        if count() > 1:
            raise OutOfStepError(gist(error)) from error
        raise
    wait()  # the others may still be reading its progress, which goes next


def wait() -> None:
    mean(0)


def mean(value: float) -> float:
    """Over all processes, which also waits for them."""
    total = torch.tensor(value, dtype=torch.float64)
    if count() > 1:
        dist.all_reduce(total)
    return float(total) / count()
