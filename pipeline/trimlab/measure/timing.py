"""Times model files together. Runs as a process of its own, with NumPy and the runtime alone."""

import gc
import json
import multiprocessing
import os
import platform
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from trimlab.runtimes.runners import Call, Runner, open_runner

# A session's speed depends a little on where its memory happens to lie. Each block opens new
# sessions, so that this shows in the interval and not as a difference between models.
BLOCKS = 12
ROUNDS = 4
ROUND_SECONDS = 0.006
_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")

Opener = Callable[[], Runner]


def interleave(tasks: Sequence[Call], rounds: int) -> list[list[float]]:
    """Each task's call times in ms, from rounds in which all take turns in a new order."""
    times: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds):
        for index in random.sample(range(len(tasks)), len(tasks)):
            task = tasks[index]
            task()  # brings its weights back into the cache
            deadline = time.perf_counter() + ROUND_SECONDS
            ended = 0.0
            while ended < deadline:
                started = time.perf_counter()
                task()
                ended = time.perf_counter()
                times[index].append((ended - started) * 1000)
    return times


def time_files(
    paths: Sequence[str], runtime: str, threads: int, batch_size: int, throughput_batch: int | None
) -> list[dict[str, Any]]:
    """With no `throughput_batch`, only a rough latency is taken, in a tenth of the time."""
    gc.disable()
    openers = [partial(open_runner, runtime, Path(path), threads) for path in paths]
    if throughput_batch is None:
        blocks = [_block(openers, batch_size, rounds=1)[0] for _ in range(4)]
        return [{"ms": min(map(statistics.median, own))} for own in zip(*blocks, strict=True)]
    memory = _peak_memory(openers, batch_size) if runtime == "onnxruntime" else [None] * len(paths)
    blocks, loads = zip(*(_block(openers, batch_size, ROUNDS) for _ in range(BLOCKS)), strict=True)  # type: ignore[assignment]
    return [
        {
            "blocks_ms": [statistics.median(block[at]) for block in blocks],
            "p95_ms": statistics.quantiles((t for block in blocks for t in block[at]), n=20)[-1],
            "load_ms": statistics.median(block[at] for block in loads),
            "peak_memory_mb": memory[at],
            "images_per_second": _throughput(opener(), throughput_batch),
        }
        for at, opener in enumerate(openers)
    ]


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"^(?:model name|Model)\s*: (.+)", text, re.MULTILINE)
    return {
        "cpu": name[1] if name else platform.processor() or platform.machine(),
        "features": [feature for feature in _FEATURES if feature in text.split()],
        "cores": os.cpu_count(),
    }


def _block(
    openers: Sequence[Opener], batch: int, rounds: int
) -> tuple[list[list[float]], list[float]]:
    """Each model's call times, and the time from its file to its first answer."""
    gc.collect()
    tasks, loads = {}, [0.0] * len(openers)
    for index in random.sample(range(len(openers)), len(openers)):
        started = time.perf_counter()
        tasks[index] = _first_call(openers[index](), batch)
        loads[index] = (time.perf_counter() - started) * 1000
    return interleave([tasks[index] for index in range(len(openers))], rounds), loads


def _first_call(runner: Runner, batch: int) -> Call:
    task = runner.bind(runner.made_up(batch))
    task()  # plans its memory
    return task


def _throughput(runner: Runner, batch: int) -> float:
    gc.collect()
    (times,) = interleave([runner.bind(runner.made_up(batch))], rounds=2)
    return batch / statistics.median(times) * 1000


def _peak_memory(openers: Sequence[Opener], batch: int) -> Sequence[float | None]:
    if sys.platform != "linux":
        return [None] * len(openers)
    # A process for each, since memory that one model frees would serve the next unseen.
    added = []
    for opener in openers:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            added.append(process.submit(_memory_added, opener, batch).result())
    return added


def _memory_added(opener: Opener, batch: int) -> float:
    def megabytes(field: str) -> float:
        status = Path("/proc/self/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    before = megabytes("VmRSS")
    _first_call(opener(), batch)
    return megabytes("VmHWM") - before


if __name__ == "__main__":
    print(json.dumps(time_files(**json.load(sys.stdin))))
