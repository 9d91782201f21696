"""Where the time goes in an ONNX file, from ONNX Runtime's profiler."""

import json
import re
import statistics
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from trimlab.measure.latency import MeasureSettings
from trimlab.runtimes.session import INPUT, WEIGHTED_OPERATORS, open_session

RUNS = 30


def time_by_layer(
    content: bytes, settings: MeasureSettings
) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds for each weighted layer with what is fused into it, and for other operators."""
    with TemporaryDirectory() as scratch:
        session = open_session(content, settings.threads, Path(scratch) / "profile")
        shape = (settings.batch_size, *session.get_inputs()[0].shape[1:])
        feed = {INPUT: np.random.default_rng(0).random(shape, np.float32)}
        for _ in range(RUNS):
            session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    calls = defaultdict(list)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            name = event["name"].removesuffix("_kernel_time")
            calls[name, event["args"]["op_name"]].append(event["dur"] / 1000)
    owners = _owners(onnx.load_from_string(content).graph)
    by_layer: dict[str, float] = defaultdict(float)
    by_operator: dict[str, float] = defaultdict(float)
    for (name, operator), times in calls.items():
        # The optimiser names a fused node after the node or the tensor that it replaces.
        stem = name.removeprefix("fused ").removesuffix("_nchwc").partition("/")[0]
        stem = re.sub(r"(_quant)?(_token_\d+)?$", "", stem)
        if operator.endswith(WEIGHTED_OPERATORS) and stem in owners:
            by_layer[owners[stem]] += statistics.median(times)
        else:
            by_operator[operator] += statistics.median(times)
    return by_layer, by_operator


def _owners(graph: onnx.GraphProto) -> dict[str, str]:
    """For each node and tensor, the layer that it comes from."""
    owners: dict[str, str] = {}
    # The exporter's own names are left on products of two activations.
    layers = {
        n.name
        for n in graph.node
        if n.op_type in WEIGHTED_OPERATORS and not n.name.startswith("node_")
    }
    for node in graph.node:
        earlier = [owners[name] for name in node.input if name in owners]
        if node.name in layers or (earlier and node.op_type not in WEIGHTED_OPERATORS):
            owner = node.name if node.name in layers else earlier[0]
            owners.update(dict.fromkeys([node.name, *node.output], owner))
    return owners
