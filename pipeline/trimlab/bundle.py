"""Latency from the user's own device: a bundle goes there, and a result file comes back."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from trimlab import records
from trimlab.errors import DamagedError, TrimlabError, listed
from trimlab.files import digest, staged
from trimlab.handover import measured_file, refuse_to_overwrite
from trimlab.measure import on_device
from trimlab.measure.latency import summarise
from trimlab.measure.timing import BLOCKS
from trimlab.options import NonNegative, Positive
from trimlab.records import FORMAT, Results, Sitting
from trimlab.settings import Settings

_SOURCES = (
    "measure/on_device.py",
    "measure/timing.py",
    "runtimes/runners.py",
    "runtimes/session.py",
)
_MACHINE_KEYS = {"cpu", "features", "runtime", "engine", "device", "threads", "batch_size"}
# Of the logits' range. Integer kernels round differently from one processor to the next.
_AGREEMENT = 0.1


@dataclass(frozen=True)
class _Timing:
    blocks_ms: Annotated[list[Positive], Field(min_length=BLOCKS)]
    p95_ms: Positive
    load_ms: Positive
    peak_memory_mb: NonNegative | None
    images_per_second: Positive


@dataclass(frozen=True)
class _OnDevice:
    timing: _Timing
    probe: list[list[float]]


@dataclass(frozen=True)
class _DeviceResult:
    date: str
    machine: dict[str, Any]
    #: By the files' hashes.
    models: dict[str, _OnDevice]


def write_bundle(results: Results, report: Path, settings: Settings) -> Path:
    """A zip file that Python runs as it is. It holds no images."""
    target = settings.to.expanduser()
    target = target if target.suffix == ".pyz" else target / f"{results.study.name}.pyz"
    refuse_to_overwrite([target], settings)
    models = {f"models/{row.sha256}.onnx": measured_file(row, report) for row in results.models}
    manifest = {"format": FORMAT, "request": settings.measure.request(), "models": [*models]}
    with staged(target) as temporary, zipfile.ZipFile(temporary, "w") as bundle:
        bundle.writestr("__main__.py", f"from {on_device.__name__} import main\n\nmain()\n")
        for package in ("trimlab", "trimlab/measure", "trimlab/runtimes"):
            bundle.writestr(f"{package}/__init__.py", "")
        for source in _SOURCES:
            bundle.write(Path(__file__).parent / source, f"trimlab/{source}")
        for name, path in models.items():
            bundle.write(path, name)
        bundle.writestr(on_device.MANIFEST, json.dumps(manifest))
    return target


def read_timings(path: Path, results: Results, report: Path) -> Sitting:
    try:
        found = records.read(path, _DeviceResult)
        if not found.machine.keys() >= _MACHINE_KEYS:
            raise DamagedError
    except DamagedError:
        raise TrimlabError(f"{path} is not a bundle's whole result file. Copy it again.") from None
    if strangers := [row.name for row in results.models if row.sha256 not in found.models]:
        raise TrimlabError(
            f"{path} was measured on other model files: it has no timing of {listed(strangers)}. "
            "Make a new bundle from this report, and run that."
        )
    latency = {}
    for row in results.models:
        there = found.models[row.sha256]
        here, answers = np.array(on_device.probe(measured_file(row, report))), np.array(there.probe)
        agrees = here.shape == answers.shape and np.allclose(
            answers, here, rtol=0, atol=_AGREEMENT * np.ptp(here) + 1e-5
        )
        latency[row.sha256] = replace(summarise(**vars(there.timing)), agrees=agrees)
    return Sitting(digest(path.read_bytes()), found.date, found.machine, latency)
