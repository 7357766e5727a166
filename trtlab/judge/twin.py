"""The fp32 twin of a program: ONNX Runtime has few fp16 or bf16 kernels on the CPU."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.dtypes import BFLOAT16, FLOAT16, Array
from trtlab.ops.graph import all_graphs

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = (
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
    "stash_type",
)


def widen(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype in (FLOAT16, BFLOAT16) else array


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in HALVES:
        tensor.CopyFrom(numpy_helper.from_array(widen(numpy_helper.to_array(tensor)), tensor.name))


def fp32_twin(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model on the same rounded weights, computing in fp32. Explicit casts still round."""
    twin = onnx.ModelProto()
    twin.CopyFrom(model)
    for graph in all_graphs(twin.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in HALVES:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for tensor in graph.initializer:
            _widen_tensor(tensor)
        for position in reversed(range(len(graph.node))):
            _widen_node(graph, position)
            _sequence_first(graph, position)
    # Shapes come from running it, and not from what shape inference believes.
    for output in twin.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return twin


def _widen_node(graph: onnx.GraphProto, position: int) -> None:
    node = graph.node[position]
    for attribute in node.attribute:
        if attribute.HasField("t"):
            _widen_tensor(attribute.t)
        elif attribute.name in _TYPE_ATTRIBUTES and attribute.i in HALVES:
            attribute.i = TensorProto.FLOAT
        elif node.op_type == "Cast" and attribute.name == "to" and attribute.i in HALVES:
            result, node.output[0] = node.output[0], f"{node.output[0]}/rounded"
            graph.node.insert(position + 1, helper.make_node("Cast", node.output, [result], to=TensorProto.FLOAT))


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
