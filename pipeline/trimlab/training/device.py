"""Where training runs, on how many threads, and in which precision."""

import ctypes
import math
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from trimlab.errors import TrimlabError
from trimlab.networks.network import Network, is_depthwise


def choose_device(name: str) -> torch.device:
    _respect_cpu_quota()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise TrimlabError("device=cuda, but PyTorch finds no CUDA device. Use device=cpu.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Emulated, it is several times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capability = torch.backends.cpu.get_cpu_capability()
    return capability == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def autocast(network: Network, device: torch.device) -> torch.autocast:
    """A rule and not a timing, so that the same machine always gives the same weights."""
    # On a CPU, depthwise layers are bound by memory, and the casts cost more than they save.
    pays = device.type == "cuda" or not any(map(is_depthwise, network.modules()))
    return torch.autocast(device.type, torch.bfloat16, enabled=pays and has_bfloat16(device))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A model depends on its seed alone, and the caller's random state is left as it was."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(devices=gpus), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed(seed)
        yield


def seconds_a_step(network: Network, batch_size: int, device: torch.device) -> float:
    """Roughly: one pass forward and back."""
    network = network.copy().train().place(device)
    images = network.example(batch_size)
    for _ in range(3):
        started = time.perf_counter()
        with autocast(network, device):
            loss = network(images).float().sum()
        loss.backward()
        loss.item()  # waits for a GPU
    return time.perf_counter() - started


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which must zero it again for
    the next batch. This holds for the whole process, so only the command line asks for it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_max, 0)


def _respect_cpu_quota() -> None:
    """PyTorch counts the host's cores, however few a container may use."""
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            torch.set_num_threads(min(torch.get_num_threads(), math.ceil(int(quota) / int(period))))
