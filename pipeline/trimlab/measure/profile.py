"""Where the time goes in an ONNX file, from ONNX Runtime's profiler."""

import json
import statistics
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from trimlab.measure.latency import MeasureSettings
from trimlab.runtimes.session import made_up_input, open_session

RUNS = 30
_WEIGHTED = ("Conv", "Gemm", "MatMul")


def time_by_layer(
    content: bytes, layers: Collection[str], settings: MeasureSettings
) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds for each of `layers` with what is fused into it, and for other operators."""
    with TemporaryDirectory() as scratch:
        session = open_session(content, settings.threads, Path(scratch) / "profile")
        feed = made_up_input(session, settings.batch_size)
        for _ in range(RUNS):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    calls = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            name = event["name"].removesuffix("_kernel_time")
            calls[name, event["args"]["op_name"]].append(event["dur"] / 1000)
    owners = _owners(onnx.load_from_string(content).graph, layers)
    by_layer: dict[str, float] = defaultdict(float)
    by_operator: dict[str, float] = defaultdict(float)
    for (name, operator), times in calls.items():
        # The optimiser names a fused node after the node or the tensor that it replaces.
        stem = name.removeprefix("fused ").removesuffix("_nchwc").partition("/")[0]
        if operator.endswith(_WEIGHTED) and stem in owners:
            by_layer[owners[stem]] += statistics.median(times)
        else:
            by_operator[operator] += statistics.median(times)
    return by_layer, by_operator


def _owners(graph: onnx.GraphProto, layers: Collection[str]) -> dict[str, str]:
    """For each node and tensor, the layer that it comes from."""
    owners: dict[str, str] = {}
    for node in graph.node:
        earlier = [owners[name] for name in node.input if name in owners]
        if node.name in layers or (earlier and node.op_type not in _WEIGHTED):
            owner = node.name if node.name in layers else earlier[0]
            owners.update(dict.fromkeys([node.name, *node.output], owner))
    return owners
