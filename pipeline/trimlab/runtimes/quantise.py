"""Static int8 quantisation of an ONNX file, with ONNX Runtime's quantiser."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization as ortq

from trimlab.runtimes.export import quietly
from trimlab.runtimes.session import INPUT, WEIGHTED_OPERATORS

# These run in integers between two int8 layers. Any other operator stays in float: hard-swish
# and squeeze-excite gates lose most of their range in 8 bits.
_FOLLOWERS = (
    "Relu",
    "Clip",
    "MaxPool",
    "AveragePool",
    "GlobalAveragePool",
    "Add",
    "Concat",
    "Transpose",
    "Reshape",
    "Flatten",
)


class Quantiser:
    """Calibrates once, then writes the file with any choice of layers in int8."""

    def __init__(self, content: bytes, batches: Iterable[np.ndarray], scratch: Path) -> None:
        self.model = onnx.load_from_string(content)
        self.scratch = scratch
        weights = {tensor.name: tensor.dims for tensor in self.model.graph.initializer}
        self.layers = [
            node.name
            for node in self.model.graph.node
            if node.op_type in WEIGHTED_OPERATORS
            and node.input[1] in weights
            and not _is_stem(node, weights[node.input[1]])
        ]
        onnx.save(self.model, scratch / "float.onnx")
        with quietly():
            calibrator = ortq.create_calibrator(
                scratch / "float.onnx",
                [*WEIGHTED_OPERATORS, *_FOLLOWERS],
                augmented_model_path=str(scratch / "calibration.onnx"),
            )
            # One batch at a time: each call folds its ranges in and frees the activations.
            for batch in batches:
                calibrator.collect_data(_OneBatch(batch))
            ortq.calibrate.save_tensors_data(calibrator.compute_data(), scratch / "ranges.json")

    def write(self, layers: Collection[str]) -> bytes:
        target = self.scratch / "int8.onnx"
        with quietly():
            ortq.quantize_static(
                self.scratch / "float.onnx",
                target,
                calibration_cache_path=self.scratch / "ranges.json",
                op_types_to_quantize=[*WEIGHTED_OPERATORS, *_FOLLOWERS],
                nodes_to_quantize=self._with_followers(layers),
                per_channel=True,
                # 7-bit weights: without VNNI, 8-bit ones saturate in the u8×s8 kernels.
                reduce_range=True,
                activation_type=ortq.QuantType.QUInt8,
                # Logits stay float: 8 bits would make ties, and cost an operator.
                extra_options={"OpTypesToExcludeOutputQuantization": self._last_alone()},
            )
        model = onnx.load(target)
        del model.graph.value_info[:]
        onnx.helper.set_model_props(model, {p.key: p.value for p in self.model.metadata_props})
        return model.SerializeToString()

    def _last_alone(self) -> list[str]:
        """The last operator's type, if no other is of it. The quantiser can only exempt types."""
        *others, last = (node.op_type for node in self.model.graph.node)
        return [] if last in others else [last]

    def _with_followers(self, layers: Collection[str]) -> list[str]:
        chosen = []
        integer: set[str] = set()
        for node in self.model.graph.node:
            sources = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
            follows = node.op_type in _FOLLOWERS and integer.issuperset(sources)
            if node.name in layers or follows:
                chosen.append(node.name)
                integer.update(node.output)
        return chosen


def _is_stem(node: onnx.NodeProto, shape: Sequence[int]) -> bool:
    """The fast integer kernels take four channels at a time, so an image is quicker in float."""
    groups = next((entry.i for entry in node.attribute if entry.name == "group"), 1)
    return node.op_type == "Conv" and shape[1] * groups < 4


@contextmanager
def calibrated(content: bytes, batches: Iterable[np.ndarray]) -> Iterator[Quantiser]:
    with TemporaryDirectory() as scratch:
        yield Quantiser(content, batches, Path(scratch))


class _OneBatch(ortq.CalibrationDataReader):
    def __init__(self, batch: np.ndarray) -> None:
        self.feeds = iter([{INPUT: batch}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)
