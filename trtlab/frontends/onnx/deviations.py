"""Where ONNX Runtime and ONNX's evaluator are known to depart from ONNX's specification.

That TensorRT agrees with the evaluator proves little, as the evaluator has faults of its own. So a failure is
excused only in a program that meets one of ONNX Runtime's deviations here.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from trtlab.core.dtypes import Array, Feed
from trtlab.core.program import Deviation
from trtlab.frontends.onnx.graph import all_nodes, attributes_of, dims_of
from trtlab.frontends.onnx.inference import opset_of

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


def of_onnx_runtime(model: onnx.ModelProto, feed: Feed) -> list[str]:
    """The deviations that a program meets, each as its reason."""
    settings = feed | _small_constants(model.graph)
    reasons = (_deviation(node, opset_of(model), settings) for node in all_nodes(model.graph))
    return list(dict.fromkeys(filter(None, reasons)))


def _small_constants(graph: onnx.GraphProto) -> dict[str, Array]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    constants = (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t"))
    tensors |= {node.output[0]: node.attribute[0].t for node in constants}
    small = {name: tensor for name, tensor in tensors.items() if np.prod(tensor.dims) <= _LONGEST_SETTING}
    return {name: numpy_helper.to_array(tensor) for name, tensor in small.items()}


def _deviation(node: onnx.NodeProto, opset: int, values: dict[str, Array]) -> str | None:
    if node.op_type == "Slice" and len(node.input) == 5:
        ends, steps = values.get(node.input[2]), values.get(node.input[4])
        if ends is not None and steps is not None and (np.isin(ends, _TO_THE_END) & (steps < 0)).any():
            return "with a negative step, ONNX Runtime reads the largest integer as 'down to the start'"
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


def settled(reason: str, model: onnx.ModelProto, runtime: list[Array], evaluator: list[Array]) -> Iterator[Deviation]:
    """The specification's answer, as far as ONNX's shape inference or its evaluator gives it."""
    inferred = [dims for dims in map(dims_of, model.graph.output) if dims is not None]
    if len(inferred) == len(runtime) and not all(map(_has_dims, runtime, inferred)):
        if evaluator and all(map(_has_dims, evaluator, inferred)):
            yield Deviation(reason, inferred, evaluator)
        else:
            yield Deviation(reason, inferred)
    elif evaluator:
        yield Deviation(reason, [output.shape for output in evaluator], evaluator)


def _has_dims(array: Array, dims: tuple[int | None, ...]) -> bool:
    return array.ndim == len(dims) and all(size in (None, own) for size, own in zip(dims, array.shape, strict=True))


def on_non_finite_inputs(model: onnx.ModelProto) -> str | None:
    for node in all_nodes(model.graph):
        if how := _ON_NON_FINITE.get(node.op_type):
            return f"ONNX Runtime's {node.op_type} {how}, which moves NaN and infinity"
    return None


def settled_where_non_finite(reason: str, runtime: list[Array], evaluator: list[Array]) -> Iterator[Deviation]:
    """The evaluator decides only the places that either finds NaN or infinite."""
    shapes = [output.shape for output in runtime]
    if [output.shape for output in evaluator] == shapes:
        pairs = zip(runtime, evaluator, strict=True)
        yield Deviation(reason, list(shapes), [np.where(np.isfinite(a) & np.isfinite(b), a, b) for a, b in pairs])


def evaluator_blind_spot(model: onnx.ModelProto) -> str | None:
    """Why ONNX's evaluator would give this model a wrong answer without a word, if it would."""
    for node in all_nodes(model.graph):
        if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset_of(model) < 13:
            return f"it does not flatten the input of {node.op_type} before opset 13"
        if node.op_type in _RECURRENT and (ignored := attributes_of(node).keys() & {"clip", "activations"}):
            return f"it ignores {min(ignored)} of {node.op_type}"
    return None
