"""Times ONNX files together. Runs as a process of its own, with NumPy and ONNX Runtime alone."""

import gc
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from trimlab.runtimes.session import made_up_input, open_session

# A session's speed depends a little on where its memory happens to lie. Each block opens new
# sessions, so that this shows in the interval and not as a difference between models.
BLOCKS = 12
ROUNDS = 4
ROUND_SECONDS = 0.006


def interleave(tasks: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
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


def time_files(paths: Sequence[Path], batch: int, threads: int) -> list[dict[str, object]]:
    blocks = [_block(paths, batch, threads) for _ in range(BLOCKS)]
    return [
        {
            "blocks_ms": [statistics.median(calls) for calls in file_blocks],
            "p95_ms": statistics.quantiles((t for calls in file_blocks for t in calls), n=20)[-1],
        }
        for file_blocks in zip(*blocks, strict=True)
    ]


def _block(paths: Sequence[Path], batch: int, threads: int) -> list[list[float]]:
    gc.collect()
    tasks: dict[int, Callable[[], object]] = {}
    for index in random.sample(range(len(paths)), len(paths)):
        session = open_session(paths[index], threads)
        tasks[index] = partial(session.run, None, made_up_input(session, batch))
        tasks[index]()  # the first call plans its memory
    return interleave([tasks[index] for index in range(len(paths))], ROUNDS)


if __name__ == "__main__":
    gc.disable()
    request = json.load(sys.stdin)
    paths = [Path(path) for path in request["paths"]]
    json.dump(time_files(paths, request["batch"], request["threads"]), sys.stdout)
