"""Do zeros make a layer faster? Its matrix product, with a dense and a sparse kernel."""

import statistics
import warnings
from collections.abc import Callable
from functools import partial

import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from trimlab.measure.latency import MeasureSettings
from trimlab.measure.timing import interleave
from trimlab.networks.cost import call_macs
from trimlab.networks.network import Network
from trimlab.records import Table
from trimlab.runtimes.session import open_session

SPARSITIES = (0.0, 0.5, 0.75, 0.9, 0.95, 0.99)


def compare_kernels(network: Network, settings: MeasureSettings) -> Table:
    """For the costliest layer of a dense `network`, pruned by magnitude to each sparsity."""
    call = max(network.calls(nn.Conv2d, nn.Linear), key=call_macs)
    weight = call.layer.weight.detach().flatten(1)
    positions = call.output_shape.numel() // len(weight) * settings.batch_size
    patches = torch.rand(weight.shape[1], positions)
    ranks = weight.abs().flatten().argsort().argsort().view(weight.shape)
    tasks: list[Callable[[], object]] = []
    for sparsity in SPARSITIES:
        pruned = weight * (ranks >= sparsity * weight.numel())
        with warnings.catch_warnings(action="ignore"):
            sparse = partial(torch.mm, pruned.to_sparse_csr(), patches)
        tasks += [_dense_kernel(pruned, patches, settings.threads), sparse]
    threads = torch.get_num_threads()
    torch.set_num_threads(settings.threads)
    try:
        times = [statistics.median(calls) for calls in interleave(tasks, rounds=10)]
    finally:
        torch.set_num_threads(threads)
    return [
        {"layer": call.name, "sparsity": sparsity, "dense_ms": dense, "sparse_ms": sparse}
        for sparsity, dense, sparse in zip(SPARSITIES, times[::2], times[1::2], strict=True)
    ]


def _dense_kernel(
    weight: torch.Tensor, patches: torch.Tensor, threads: int
) -> Callable[[], object]:
    """ONNX Runtime's, since that is the one which a sparse kernel would have to beat."""
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["patches", "weight"], ["output"])],
        "layer",
        [helper.make_tensor_value_info("patches", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight.T.numpy(), "weight")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    session = open_session(model.SerializeToString(), threads)
    return partial(session.run, None, {"patches": patches.T.contiguous().numpy()})
