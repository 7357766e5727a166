"""Where ONNX Runtime and ONNX's evaluator are known to depart from ONNX's specification.

That TensorRT agrees with the evaluator proves little, as the evaluator has faults of its own. So a failure is
excused only in a program that meets one of ONNX Runtime's deviations here.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import Array, Dims, Feed
from trtlab.core.program import Deviation
from trtlab.frontends.onnx.graph import all_nodes, attributes_of, bodies, constants_of, dims_of, has_dims, sources_of
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.tidying import copy_of

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_RECURRENT = ("RNN", "GRU", "LSTM")
_TO_THE_END = (2**31 - 1, 2**63 - 1)
_LONGEST_SETTING = 8
# With NaN or infinity among the inputs, steps that are equal on paper give other results.
_ON_NON_FINITE = {
    "BatchNormalization": "folds the mean into the bias",
    "InstanceNormalization": "folds the mean into the bias",
    "LRN": "keeps a running sum, which stays NaN once an infinity has passed",
    "Einsum": "multiplies in an order of its own",
    "Resize": "also reads neighbours whose weight is zero",
    **dict.fromkeys(_RECURRENT, "clamps the inputs of its gates"),
}


@dataclass(frozen=True)
class Reach:
    """The deviations that a program meets, and the positions of the outputs that they can change."""

    reason: str
    outputs: list[int]


def of_onnx_runtime(model: onnx.ModelProto, feed: Feed) -> Reach | None:
    values, opset = feed | _small_constants(model.graph), opset_of(model)
    return _reach(model.graph, lambda node: _deviation(node, opset, values))


def _reach(graph: onnx.GraphProto, reason_of: Callable[[onnx.NodeProto], str | None]) -> Reach | None:
    reasons: list[str] = []
    reached: set[str] = set()
    for node in graph.node:
        found = list(filter(None, map(reason_of, (node, *(inner for body in bodies(node) for inner in body.node)))))
        reasons += found
        if found or reached.intersection(sources_of(node)):
            reached.update(node.output)
    outputs = [index for index, output in enumerate(graph.output) if output.name in reached]
    return Reach("; ".join(dict.fromkeys(reasons)), outputs) if outputs else None


def _small_constants(graph: onnx.GraphProto) -> dict[str, Array]:
    small = {name: tensor for name, tensor in constants_of(graph) if np.prod(tensor.dims) <= _LONGEST_SETTING}
    return {name: numpy_helper.to_array(tensor) for name, tensor in small.items()}


def _deviation(node: onnx.NodeProto, opset: int, values: dict[str, Array]) -> str | None:
    if node.op_type == "Slice" and len(node.input) == 5:
        ends, steps = values.get(node.input[2]), values.get(node.input[4])
        if ends is not None and steps is not None and (np.isin(ends, _TO_THE_END) & (steps < 0)).any():
            return "with a negative step, ONNX Runtime reads the largest integer as 'down to the start'"
    if node.op_type == "MeanVarianceNormalization":
        return "ONNX Runtime adds no epsilon in MeanVarianceNormalization, so that equal values give NaN"
    if node.op_type not in _POOLS:
        return None
    attributes = attributes_of(node)
    if attributes.get("auto_pad", "").startswith("SAME"):
        if any(
            stride > size
            for stride, size in zip(attributes.get("strides", ()), attributes["kernel_shape"], strict=False)
        ):
            return "where the stride exceeds the window, ONNX Runtime makes SAME padding negative"
        if any(dilation > 1 for dilation in attributes.get("dilations", ())):
            return "ONNX Runtime leaves dilations out of a pool's SAME padding"
    elif attributes.get("ceil_mode") and opset < 22:
        return "ONNX Runtime drops a last window that starts in the padding, which is the rule only from opset 22"
    return None


def with_explicit_padding(model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto | None:
    """The model with its pools' SAME padding spelt out for this feed, if ONNX Runtime then meets no deviation.

    ONNX's evaluator is no second opinion on that padding, as it often gets it wrong too.
    """
    sized = copy_of(model)
    for value in sized.graph.input:
        if value.name in feed:
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feed[value.name].shape))
    graph = onnx.shape_inference.infer_shapes(sized, data_prop=True).graph
    shapes = {value.name: dims_of(value) for value in (*graph.input, *graph.value_info, *graph.output)}
    for node in sized.graph.node:
        if node.op_type in _POOLS and attributes_of(node).get("auto_pad", "").startswith("SAME"):
            dims = (shapes.get(node.input[0]) or ())[2:]
            if dims and None not in dims:
                _spell_out_padding(node, [size or 0 for size in dims])
    return None if of_onnx_runtime(sized, feed) else sized


def _spell_out_padding(pool: onnx.NodeProto, sizes: list[int]) -> None:
    attributes, ones = attributes_of(pool), [1] * len(sizes)
    strides, dilations = attributes.get("strides", ones), attributes.get("dilations", ones)
    totals = [
        max((math.ceil(size / stride) - 1) * stride + (window - 1) * dilation + 1 - size, 0)
        for size, window, stride, dilation in zip(sizes, attributes["kernel_shape"], strides, dilations, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    pads = less + more if attributes["auto_pad"] == "SAME_UPPER" else more + less
    kept = [attribute for attribute in pool.attribute if attribute.name not in ("auto_pad", "pads", "ceil_mode")]
    del pool.attribute[:]
    pool.attribute.extend([*kept, helper.make_attribute("pads", pads)])


def settled(reach: Reach, model: onnx.ModelProto, runtime: list[Array], second: list[Array]) -> Iterator[Deviation]:
    """The specification's answer, as far as ONNX's shape inference or a second opinion gives it."""
    shapes: dict[int, Dims] = {}
    outputs: dict[int, Array] = {}
    for index in reach.outputs:
        inferred = dims_of(model.graph.output[index])
        if inferred is not None and not has_dims(runtime[index], inferred):
            shapes[index] = inferred
        if second and has_dims(second[index], shapes.get(index, second[index].shape)):
            shapes[index], outputs[index] = second[index].shape, second[index]
    is_alone = sum(node.op_type != "Constant" for node in all_nodes(model.graph)) == 1
    yield Deviation(reach.reason, shapes, outputs, is_whole_program=is_alone)


def on_non_finite_inputs(model: onnx.ModelProto) -> Reach | None:
    return _reach(model.graph, _moves_non_finite)


def _moves_non_finite(node: onnx.NodeProto) -> str | None:
    how = _ON_NON_FINITE.get(node.op_type)
    return how and f"ONNX Runtime's {node.op_type} {how}, which moves NaN and infinity"


def settled_where_non_finite(reach: Reach, runtime: list[Array], evaluator: list[Array]) -> Iterator[Deviation]:
    """The evaluator decides only the places that either finds NaN or infinite."""
    if [output.shape for output in evaluator] == [output.shape for output in runtime]:
        pairs = {index: (runtime[index], evaluator[index]) for index in reach.outputs}
        outputs = {index: np.where(np.isfinite(a) & np.isfinite(b), a, b) for index, (a, b) in pairs.items()}
        yield Deviation(reach.reason, {index: output.shape for index, output in outputs.items()}, outputs)


def evaluator_blind_spot(model: onnx.ModelProto) -> str | None:
    """Why ONNX's evaluator would give this model a wrong answer without a word, if it would."""
    for node in all_nodes(model.graph):
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset_of(model) < 13:
            return f"it does not flatten the input of {node.op_type} before opset 13"
        if node.op_type in _RECURRENT and (ignored := attributes_of(node).keys() & {"clip", "activations"}):
            return f"it ignores {min(ignored)} of {node.op_type}"
    return None
