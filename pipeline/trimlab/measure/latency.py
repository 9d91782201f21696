"""Latency with its interval, from a fresh process."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import onnxruntime
import torch
from pydantic import Field

from trimlab.console import progress_bar
from trimlab.errors import TrimlabError
from trimlab.measure.timing import hardware
from trimlab.records import Latency
from trimlab.runtimes.runners import Runtime

Batch = Annotated[int, Field(ge=1, le=4096)]


@dataclass(frozen=True)
class MeasureSettings:
    runtime: Runtime = "onnxruntime"
    batch_size: Batch = 1
    throughput_batch: Batch = 32
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    fresh: bool = False

    @property
    def takes_onnx(self) -> bool:
        return not self.runtime.startswith("torch")

    def request(self) -> dict[str, Any]:
        """What `timing.time_files` needs besides the files."""
        keys = ("runtime", "threads", "batch_size", "throughput_batch")
        return {key: getattr(self, key) for key in keys}


def time_together(paths: Sequence[Path], settings: MeasureSettings) -> list[Latency]:
    return [summarise(**timing) for timing in _in_new_process(paths, settings.request())]


def time_roughly(paths: Sequence[Path], settings: MeasureSettings) -> list[float]:
    """Milliseconds, good to a few per cent."""
    request = settings.request() | {"throughput_batch": None}
    return [timing["ms"] for timing in _in_new_process(paths, request)]


def summarise(blocks_ms: list[float], p95_ms: float, **others: Any) -> Latency:
    from scipy.stats import quantile_test

    # From order statistics, so that a disturbed block moves neither the median nor the interval.
    low, high = quantile_test(blocks_ms).confidence_interval(0.95)
    interval = float(low), float(high)
    return Latency(statistics.median(blocks_ms), interval, p95_ms, blocks_ms, **others)


def machine(settings: MeasureSettings) -> dict[str, Any]:
    """What a latency depends on besides the file. Raises if the runtime is not to be had."""
    request = settings.request()
    about = {"engine": request.pop("runtime"), "torch": version("torch")}
    return {**hardware(), "runtime": _runtime_title(settings.runtime), **about, **request}


def _runtime_title(runtime: Runtime) -> str:
    if runtime == "openvino":
        if find_spec("openvino") is None:
            raise TrimlabError("runtime=openvino needs OpenVINO: pip install 'trimlab[openvino]'.")
        return f"OpenVINO {version('openvino')}"
    onnx = runtime.startswith("onnxruntime")
    title = f"ONNX Runtime {onnxruntime.__version__}" if onnx else f"PyTorch {version('torch')}"
    if not runtime.endswith("_cuda"):
        return title
    if onnx and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise TrimlabError(f"runtime={runtime} needs onnxruntime-gpu in place of onnxruntime.")
    if not torch.cuda.is_available():
        raise TrimlabError(f"runtime={runtime}, but there is no CUDA device. Choose another.")
    return f"{title} with {torch.cuda.get_device_name()}"


def _in_new_process(paths: Sequence[Path], request: dict[str, Any]) -> list[dict[str, Any]]:
    with progress_bar() as bar:
        bar.add_task(f"Timing {len(paths)} model(s)", total=None)
        done = subprocess.run(
            [sys.executable, "-P", "-m", "trimlab.measure.timing"],
            input=json.dumps({"paths": [*map(str, paths)], **request}),
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise TrimlabError(f"Timing failed: {cause}. The trained models are kept.")
    return json.loads(done.stdout.splitlines()[-1])
