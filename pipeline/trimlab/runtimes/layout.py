"""Take a change of layout out of the graph that runs."""

import onnx
from onnx import helper, numpy_helper


def flatten_channels_last(model: onnx.ModelProto) -> None:
    """Let a linear layer read a flattened map with its channels last.

    The runtimes' convolutions leave maps that way, and transpose them back for the flattening.
    The transposition that is added here cancels that one.
    """
    graph = model.graph
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {v.name: [side.dim_value for side in v.type.tensor_type.shape.dim] for v in values}
    weights = {tensor.name: tensor for tensor in graph.initializer}
    reads = [name for node in graph.node for name in node.input]
    for at, (flat, linear) in enumerate(zip(graph.node, graph.node[1:], strict=False)):
        if flat.op_type not in ("Flatten", "Reshape") or linear.op_type != "Gemm":
            continue
        shape, weight = shapes.get(flat.input[0], []), weights.get(linear.input[1])
        options = {entry.name: entry.i for entry in linear.attribute}
        plain = (
            linear.input[0] == flat.output[0]
            and options.get("transB")
            and not options.get("transA")
        )
        if not plain or weight is None or len(shape) != 4 or shape[2] * shape[3] < 2:
            continue
        matrix = numpy_helper.to_array(weight)
        whole = matrix.shape[1] == shape[1] * shape[2] * shape[3]
        if whole and reads.count(flat.output[0]) == reads.count(weight.name) == 1:
            moved = matrix.reshape(-1, *shape[1:]).transpose(0, 2, 3, 1).reshape(matrix.shape)
            weight.CopyFrom(numpy_helper.from_array(moved, weight.name))
            source, flat.input[0] = flat.input[0], "channels_last"
            turn = helper.make_node(
                "Transpose", [source], ["channels_last"], "channels_last", perm=[0, 2, 3, 1]
            )
            graph.node.insert(at, turn)
            return
