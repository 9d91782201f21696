"""A model in any runtime. Each runtime is imported when it is asked for."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trimlab.runtimes.session import INPUT, open_session

Runtime = Literal["onnxruntime", "onnxruntime_cuda", "openvino", "torch", "torch_cuda"]
#: Its result's first item is the logits, on the host: a GPU has finished by then.
Call = Callable[[], Any]


@dataclass(frozen=True)
class Runner:
    #: Of one image.
    shape: tuple[int, ...]
    #: Prepares a call on a batch, so that timing it adds next to nothing.
    bind: Callable[[np.ndarray], Call]

    def made_up(self, batch: int) -> np.ndarray:
        return np.random.default_rng(0).random((batch, *self.shape), np.float32)

    def logits(self, images: np.ndarray) -> np.ndarray:
        return np.array(self.bind(images)()[0])


def open_runner(runtime: str, path: Path, threads: int) -> Runner:
    """`path` is an ONNX file; for PyTorch, a `torch.export` program."""
    engine, _, device = runtime.partition("_")
    openers = {"onnxruntime": _onnxruntime, "openvino": _openvino, "torch": _torch}
    return openers[engine](path, threads, device or "cpu")


def import_openvino() -> Any:
    # Otherwise importing it reports to Intel; without this module, it uses its own stub.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _onnxruntime(path: Path, threads: int, device: str) -> Runner:
    session = open_session(path, threads, provider=f"{device.upper()}ExecutionProvider")
    shape = tuple(session.get_inputs()[0].shape[1:])
    return Runner(shape, lambda images: partial(session.run, None, {INPUT: images}))


def _openvino(path: Path, threads: int, device: str) -> Runner:
    core = import_openvino().Core()
    model = core.read_model(path)
    shape = tuple(side.get_length() for side in list(model.input().get_partial_shape())[1:])

    @cache
    def request(batch: int) -> Any:
        model.reshape([batch, *shape])  # it is much faster on a fixed shape
        options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        return core.compile_model(model, device.upper(), options).create_infer_request()

    return Runner(shape, lambda images: partial(request(len(images)).infer, [images]))


def _torch(path: Path, threads: int, device: str) -> Runner:
    import torch
    from torch.export.passes import move_to_device_pass

    torch.set_num_threads(threads)
    program = torch.export.load(path)
    shape = tuple(program.example_inputs[0][0].shape[1:])
    module = move_to_device_pass(program, device).module()

    @torch.inference_mode()
    def call(images: np.ndarray) -> list[np.ndarray]:
        return [module(torch.from_numpy(images).to(device)).cpu().numpy()]

    return Runner(shape, lambda images: partial(call, images))
