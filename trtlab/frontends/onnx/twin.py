"""The twin of a program in a wider type: ONNX Runtime has few fp16 or bf16 kernels on the CPU."""

import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import DType
from trtlab.frontends.onnx.graph import all_graphs
from trtlab.frontends.onnx.inference import opset_of, with_explicit_defaults

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = (
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
    "stash_type",
)


def twin_of(model: onnx.ModelProto, dtype: DType) -> onnx.ModelProto:
    """The same model on the same rounded weights, computing in float32 or float64. Casts to 16 bits still round."""
    wide = helper.np_dtype_to_tensor_dtype(dtype)
    narrow = {int(code) for code in (*HALVES, TensorProto.FLOAT) if code != wide}
    twin = onnx.ModelProto()
    twin.CopyFrom(with_explicit_defaults(model))
    for graph in all_graphs(twin.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in narrow:
                value.type.tensor_type.elem_type = wide
        for tensor in (*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)):
            if tensor.data_type in narrow:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
        for position in reversed(range(len(graph.node))):
            _state_stash_type(graph.node[position], opset_of(model))
            _widen_node(graph, position, narrow, wide)
            _sequence_first(graph, position)
    # Shapes come from running it, and not from what shape inference believes.
    for output in twin.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return twin


def _state_stash_type(node: onnx.NodeProto, opset: int) -> None:
    """Left to its default, ONNX Runtime's GroupNormalization sums in fp32 whatever its input's type."""
    is_stated = any(attribute.name == "stash_type" for attribute in node.attribute)
    if node.op_type == "GroupNormalization" and opset >= 21 and not is_stated:
        node.attribute.append(helper.make_attribute("stash_type", TensorProto.FLOAT))


def _widen_node(graph: onnx.GraphProto, position: int, narrow: set[int], wide: int) -> None:
    node = graph.node[position]
    for attribute in (attribute for attribute in node.attribute if attribute.i in narrow):
        is_cast = node.op_type == "Cast" and attribute.name == "to"
        if is_cast and attribute.i in HALVES:
            result, node.output[0] = node.output[0], f"{node.output[0]}/rounded"
            graph.node.insert(position + 1, helper.make_node("Cast", node.output, [result], to=wide))
        elif is_cast or attribute.name in _TYPE_ATTRIBUTES:
            attribute.i = wide


def _sequence_first(graph: onnx.GraphProto, position: int) -> None:
    """Put a batch-first recurrent node between transposes.

    ONNX Runtime refuses that layout, and ONNX's evaluator would ignore the node's clip and activations.
    """
    node = graph.node[position]
    layout = next((each for each in node.attribute if each.name == "layout"), None)
    if node.op_type not in ("RNN", "GRU", "LSTM") or layout is None or not layout.i:
        return
    layout.i = 0
    for slot, name in enumerate(node.output):
        if name:
            node.output[slot] = f"{name}/sequence_first"
            order = [1, 0, 2] if slot else [2, 0, 1, 3]
            graph.node.insert(position + 1, helper.make_node("Transpose", [node.output[slot]], [name], perm=order))
    for slot, name in enumerate(node.input):
        if name and slot in (0, 5, 6):  # X, initial_h and initial_c
            node.input[slot] = f"{name}/sequence_first/{position}/{slot}"
            graph.node.insert(position, helper.make_node("Transpose", [name], [node.input[slot]], perm=[1, 0, 2]))
