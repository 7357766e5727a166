"""The twin of a program in a wider type: ONNX Runtime has few fp16 or bf16 kernels on the CPU."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import DType
from trtlab.frontends.onnx.graph import all_graphs, forget_inner_types
from trtlab.frontends.onnx.inference import opset_of, with_explicit_defaults
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.frontends.onnx.weights import cast as cast_weight

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = (
    "dtype",
    "output_dtype",
    "output_datatype",
    "precision",
    "softmax_precision",
    "stash_type",
)
_FP16_OVERFLOW = 65520.0  # the least value that rounds to infinity


def widen_model(model: onnx.ModelProto, dtype: DType, keeps_casts: bool = False) -> None:
    """Make every narrower float type this one, on the same rounded weights.

    With `keeps_casts`, a cast to 16 bits still rounds.
    """
    wide = helper.np_dtype_to_tensor_dtype(dtype)
    narrow = {int(code) for code in (*HALVES, TensorProto.FLOAT) if code != wide}
    for graph in list(all_graphs(model.graph)):
        forget_inner_types(graph)
        for value in (*graph.input, *graph.output, *graph.value_info):
            for tensor_type in (value.type.tensor_type, value.type.sequence_type.elem_type.tensor_type):
                if tensor_type.elem_type in narrow:
                    tensor_type.elem_type = wide
        for tensor in (*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)):
            if tensor.data_type in narrow:
                cast_weight(tensor, dtype)
        for position in reversed(range(len(graph.node))):
            node = graph.node[position]
            for attribute in (attribute for attribute in node.attribute if attribute.i in narrow):
                is_cast = node.op_type == "Cast" and attribute.name == "to"
                if is_cast and keeps_casts and attribute.i in HALVES:
                    _round_only(graph, position, dtype, attribute.i == TensorProto.FLOAT16 and opset_of(model) >= 9)
                elif is_cast or attribute.name in _TYPE_ATTRIBUTES:
                    attribute.i = wide


def _round_only(graph: onnx.GraphProto, position: int, dtype: DType, may_overflow: bool) -> None:
    """Widen a cast's result again. A value past fp16's range stays, or the reference would share the overflow."""
    cast, wide = graph.node[position], helper.np_dtype_to_tensor_dtype(dtype)
    y, cast.output[0] = cast.output[0], f"{cast.output[0]}/narrow"
    following = [helper.make_node("Cast", cast.output, [f"{y}/rounded" if may_overflow else y], to=wide)]
    if may_overflow:
        limit = numpy_helper.from_array(np.asarray(_FP16_OVERFLOW, dtype))
        following += [
            helper.make_node("Cast", cast.input, [f"{y}/exact"], to=wide),
            helper.make_node("Abs", [f"{y}/exact"], [f"{y}/size"]),
            helper.make_node("Constant", [], [f"{y}/limit"], value=limit),
            helper.make_node("Less", [f"{y}/size", f"{y}/limit"], [f"{y}/fits"]),
            helper.make_node("Where", [f"{y}/fits", f"{y}/rounded", f"{y}/exact"], [y]),
        ]
    for node in reversed(following):
        graph.node.insert(position + 1, node)


def twin_of(model: onnx.ModelProto, dtype: DType, keeps_casts: bool = True) -> onnx.ModelProto:
    """The model as ONNX Runtime can run it, computing in float32 or float64."""
    twin = copy_of(with_explicit_defaults(model))
    for graph in all_graphs(twin.graph):
        for position in reversed(range(len(graph.node))):
            _state_stash_type(graph.node[position], opset_of(model))
            _sequence_first(graph, position)
    widen_model(twin, dtype, keeps_casts)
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


def _sequence_first(graph: onnx.GraphProto, position: int) -> None:
    """Put a batch-first recurrent node between transposes.

    ONNX Runtime refuses that layout, and ONNX's evaluator would ignore the node's clip and activations.
    """
    node = graph.node[position]
    layout = next((attribute for attribute in node.attribute if attribute.name == "layout"), None)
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
