"""ONNX Runtime sessions. Needs no torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime as ort

INPUT = "images"
WEIGHTED_OPERATORS = ("Conv", "Gemm", "MatMul")


def open_session(
    model: Path | bytes,
    threads: int = 1,
    profile_to: Path | None = None,
    provider: str = "CPUExecutionProvider",
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    # Otherwise an idle session's threads spin, and slow the session that is being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile_to is not None:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_to)
    if provider.startswith("CUDA"):
        ort.preload_dlls()  # finds the CUDA libraries that pip installed for torch
    session = ort.InferenceSession(model, options, [provider])
    if provider not in session.get_providers():  # it falls back to the CPU with only a warning
        raise RuntimeError(f"ONNX Runtime could not start its {provider}")
    session.disable_fallback()
    return session


def run_batches(session: ort.InferenceSession, batches: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([session.run(None, {INPUT: batch})[0] for batch in batches])
