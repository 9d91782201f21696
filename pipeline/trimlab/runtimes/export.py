"""From a network to one self-contained ONNX file."""

import ast
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from trimlab.errors import UnsupportedError, gist
from trimlab.networks.network import Network
from trimlab.runtimes.layout import flatten_channels_last
from trimlab.runtimes.metadata import write_metadata
from trimlab.runtimes.session import INPUT, WEIGHTED_OPERATORS, open_session, run_batches

# Products of weights this small are denormal numbers, which a CPU multiplies many times slower.
_NEGLIGIBLE = 1e-20


def to_program(network: Network) -> torch.export.ExportedProgram:
    """The network in eval mode with a free batch size, without the paths in its stack traces."""
    try:
        with quietly():
            batch = torch.export.Dim.DYNAMIC
            program = torch.export.export(
                network.eval(), (network.example(2),), dynamic_shapes=({0: batch},)
            )
    except Exception as error:
        raise UnsupportedError(
            f"torch.export cannot trace {network.title}: {gist(error)}"
        ) from None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def to_onnx(network: Network, images: np.ndarray | None = None) -> bytes:
    """The file's bytes, checked against PyTorch on `images` (made-up ones by default)."""
    program = to_program(network)
    try:
        with quietly():
            exported = torch.onnx.export(
                program, input_names=[INPUT], output_names=["logits"], verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        reason = gist(error.__cause__ or error)
        raise UnsupportedError(f"{network.title} has no ONNX form: {reason}") from None
    assert exported is not None
    model = exported.model_proto
    _name_layers(model.graph)
    _flush_negligible(model.graph)
    flatten_channels_last(model)
    _strip(model)
    onnx.helper.set_model_props(model, write_metadata(network.classes, network.preprocess))
    content = model.SerializeToString()
    _check(network, content, network.example(3).numpy() if images is None else images)
    return content


def to_draft(network: Network) -> bytes:
    """A file for timing only, from the tracing exporter, which is many times quicker."""
    network, buffer = network.copy().eval(), io.BytesIO()
    noise = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        # Equal tensors would be shared through operators that a trained network's file lacks.
        parameter.data += 0.01 * torch.rand(parameter.shape, generator=noise)
    try:
        with quietly():
            torch.onnx.export(
                network,
                (network.example(),),
                buffer,  # type: ignore[arg-type]
                dynamo=False,
                input_names=[INPUT],
                dynamic_axes={INPUT: {0: "batch"}},
            )
    except RuntimeError as error:
        raise UnsupportedError(f"{network.title} has no ONNX form: {gist(error)}") from None
    model = onnx.load_from_string(buffer.getvalue())
    flatten_channels_last(model)
    return model.SerializeToString()


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser warn about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _name_layers(graph: onnx.GraphProto) -> None:
    """Name each weighted operator after its layer, so that profiles and notes can be read."""
    weights = {tensor.name for tensor in graph.initializer}
    taken = set()
    for node in graph.node:
        if node.op_type not in WEIGHTED_OPERATORS or node.input[1] not in weights:
            continue
        if node.input[1].endswith(".weight"):
            name = node.input[1].removesuffix(".weight")
        else:
            scopes = {entry.key: entry.value for entry in node.metadata_props}
            name = ast.literal_eval(scopes.get("pkg.torch.onnx.name_scopes", "['', '']"))[-2]
        name = name.removeprefix("body.")
        if name and name not in taken:
            node.name = name
            taken.add(name)


def _flush_negligible(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 0:
            values = numpy_helper.to_array(tensor)
            flushed = np.where(np.abs(values) < _NEGLIGIBLE, np.float32(0), values)
            tensor.CopyFrom(numpy_helper.from_array(flushed, tensor.name))


def _strip(model: onnx.ModelProto) -> None:
    """Drop the exporter's notes, which hold local paths, and name the batch dimension."""
    graph = model.graph
    del graph.value_info[:]
    part: Any
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"


def _check(network: Network, content: bytes, images: np.ndarray) -> None:
    with torch.no_grad():
        expected = network(torch.from_numpy(images)).numpy()
    try:
        found = run_batches(open_session(content), [images[:1], images[1:]][: len(images)])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise UnsupportedError(f"ONNX Runtime cannot run {network.title}: {gist(error)}") from None
    gap = np.abs(found - expected).max()
    if not gap <= 2e-3 * np.abs(expected).max() + 1e-5:
        raise UnsupportedError(
            f"the ONNX file of {network.title} differs from PyTorch by {gap:.2g} in its logits"
        )
