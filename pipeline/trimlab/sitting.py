"""A study's models in the runtime that the user chose: timed together, and scored there."""

import platform
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from trimlab.data.images import Preprocess
from trimlab.errors import TrimlabError, gist
from trimlab.files import digest
from trimlab.job import Job
from trimlab.measure.latency import MeasureSettings, machine, time_together
from trimlab.measure.profile import time_by_layer
from trimlab.measure.scoring import score
from trimlab.measure.sparse_kernels import compare_kernels
from trimlab.records import Model, Sitting
from trimlab.runtimes.export import quietly, to_program
from trimlab.runtimes.runners import open_runner


@dataclass(frozen=True)
class Measured:
    models: list[Model]
    predictions: dict[str, np.ndarray]
    sitting: Sitting
    #: The models that the runtime cannot take, with the reason.
    left_out: dict[str, str]


def measure(job: Job, models: Sequence[Model], reported: Sitting | None) -> Measured:
    """`reported` is the report's sitting so far. It stays if the user's own device made it."""
    settings, data = job.settings.measure, job.data
    runs = [m for m in models if settings.takes_onnx or not m.encoded]
    left_out = {m.name: "PyTorch does not run encoded files" for m in models if m not in runs}
    predictions = {"labels/val": data.val.labels, "labels/test": data.test.labels}
    scored = []
    with TemporaryDirectory() as scratch:
        files = {model.sha256: _file(job, model, Path(scratch)) for model in runs}
        for model in runs:
            own = job.store.predictions(model.key)
            if settings.runtime != "onnxruntime":
                try:
                    with quietly():
                        path, threads = files[model.sha256], torch.get_num_threads()
                        runner = open_runner(settings.runtime, path, threads)
                    own, scores = score(runner.logits, data, Preprocess(**model.input))
                except Exception as error:  # the runtimes' errors share no base class
                    left_out[model.name] = f"{settings.runtime} cannot run it ({gist(error)})"
                    if model.parent is None:
                        raise TrimlabError(f"{model.name}: {left_out[model.name]}.") from None
                    continue
                model = replace(model, **scores)  # type: ignore[arg-type]
            predictions |= {f"{model.name}/{split}": values for split, values in own.items()}
            scored.append(model)
        files = {model.sha256: files[model.sha256] for model in scored}
        asked = settings != MeasureSettings()
        if (
            reported
            and "device" in reported.machine
            and files.keys() <= reported.latency.keys()
            and not asked
        ):
            return Measured(scored, predictions, reported, left_out)
        return Measured(scored, predictions, _sitting(job, scored, files), left_out)


def _file(job: Job, model: Model, scratch: Path) -> Path:
    if job.settings.measure.takes_onnx:
        return job.store.onnx_path(model.key)
    path = scratch / f"{model.key}.pt2"
    torch.export.save(to_program(job.maker.network(model.key)), path)
    return path


def _sitting(job: Job, models: Sequence[Model], files: dict[str, Path]) -> Sitting:
    """Reused while the machine, the runtime's settings and the files are the same."""
    store, settings = job.store, job.settings.measure
    conditions = machine(settings)
    key = digest(platform.node(), conditions, sorted(files))
    if not settings.fresh and (earlier := store.sitting(key)):
        return earlier
    with store.alone():
        latency = dict(zip(files, time_together(list(files.values()), settings), strict=True))
        if settings.runtime == "onnxruntime":
            for sha256, path in files.items():
                by_layer, by_operator = time_by_layer(path.read_bytes(), settings)
                latency[sha256].layers_ms.update(by_layer | by_operator)
        sitting = Sitting(uuid.uuid4().hex, f"{datetime.now(UTC):%Y-%m-%d}", conditions, latency)
        if any(model.constraint for model in models):
            baseline = next(model for model in models if model.parent is None)
            sitting.sparse_kernels = compare_kernels(job.maker.network(baseline.key), settings)
    store.save_sitting(key, sitting)
    return sitting
