"""Latency with its interval, from a fresh process."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import onnxruntime
from pydantic import Field

from trimlab.console import progress_bar
from trimlab.errors import TrimlabError
from trimlab.records import Latency


@dataclass(frozen=True)
class MeasureSettings:
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 1
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    fresh: bool = False


def time_together(paths: Sequence[Path], settings: MeasureSettings) -> list[Latency]:
    request = {
        "paths": [*map(str, paths)],
        "batch": settings.batch_size,
        "threads": settings.threads,
    }
    with progress_bar() as bar:
        bar.add_task(f"Timing {len(paths)} model(s)", total=None)
        done = subprocess.run(
            [sys.executable, "-P", "-m", "trimlab.measure.timing"],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise TrimlabError(f"Timing failed: {cause}. The trained models are kept.")
    return [summarise(**timing) for timing in json.loads(done.stdout)]


def summarise(blocks_ms: list[float], p95_ms: float) -> Latency:
    from scipy.stats import quantile_test

    # From order statistics, so that a disturbed block moves neither the median nor the interval.
    low, high = quantile_test(blocks_ms).confidence_interval(0.95)
    return Latency(statistics.median(blocks_ms), (float(low), float(high)), p95_ms, blocks_ms)


def machine(settings: MeasureSettings) -> dict[str, Any]:
    """What a latency depends on besides the file."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    name = re.search(r"model name\s*: (.+)", text)
    features = ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")
    return {
        "cpu": name[1] if name else platform.processor() or platform.machine(),
        "features": [feature for feature in features if feature in text.split()],
        "cores": os.cpu_count(),
        "runtime": f"ONNX Runtime {onnxruntime.__version__}",
        "torch": version("torch"),
        "batch_size": settings.batch_size,
        "threads": settings.threads,
    }
