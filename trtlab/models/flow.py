"""What a sorted graph's structure tells of its tensors, without running it."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from trtlab.frontends.onnx.graph import runtime_inputs, sources_of
from trtlab.frontends.onnx.reference import RANDOM
from trtlab.frontends.onnx.twin import HALVES
from trtlab.judge.drift import MASK_LEVEL

# These give a value that is fixed once shapes are, whatever data comes in.
SHAPE_ONLY = frozenset({"Shape", "Size"})
MOVES = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
WINDOWED = frozenset({"AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool", "Resize", "SpaceToDepth", "STFT"})
_CARRY_A_MASK = MOVES | {"Add", "Cast", "CastLike", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Pad", "ScatterND"}
_CARRY_A_MASK |= {"Sub", "Trilu", "Where"}
_TAKE_A_MASK = frozenset({"Attention", "LogSoftmax", "Softmax"})

# The inputs whose values decide the size of an output.
_SIZING_SLOTS = {
    **dict.fromkeys(("ConstantOfShape", "NonZero", "Unique"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"), (1,)),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}

NodeTest = Callable[[onnx.NodeProto], bool]


def _any_node(node: onnx.NodeProto) -> bool:
    return True


def downstream(graph: onnx.GraphProto, tensors: Iterable[str], passes: NodeTest = _any_node) -> set[str]:
    """The tensors, and all that follows from them through nodes that pass the test."""
    reached = set(tensors)
    for node in graph.node:
        if passes(node) and reached.intersection(sources_of(node)):
            reached.update(filter(None, node.output))
    return reached


def upstream(graph: onnx.GraphProto, tensors: Iterable[str], passes: NodeTest = _any_node) -> set[str]:
    """The tensors, and all that they come from through nodes that pass the test."""
    reached = set(tensors)
    for node in reversed(graph.node):
        if passes(node) and reached.intersection(node.output):
            reached.update(sources_of(node))
    return reached


def data_of(graph: onnx.GraphProto, inputs: Iterable[str]) -> set[str]:
    """The tensors that depend on the values of these inputs or on chance, and not just on weights and shapes."""
    drawn = [name for node in graph.node if node.op_type in RANDOM for name in node.output]
    return downstream(graph, [*inputs, *drawn], lambda node: node.op_type not in SHAPE_ONLY)


def runtime_data(graph: onnx.GraphProto) -> set[str]:
    """`data_of` all of the graph's runtime inputs."""
    return data_of(graph, [value.name for value in runtime_inputs(graph)])


def readers_of(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """For each tensor that is read, the nodes that read it."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in sources_of(node):
            readers.setdefault(name, []).append(node)
    return readers


def sizing_inputs(node: onnx.NodeProto) -> set[str]:
    return {name for slot, name in enumerate(node.input) if name and slot in _SIZING_SLOTS.get(node.op_type, ())}


def squares(graph: onnx.GraphProto) -> set[str]:
    """The tensors that are a square, or a sum of squares, as in a normalisation."""
    seeds = [node.output[0] for node in graph.node if node.op_type in ("Pow", "ReduceSumSquare")]
    seeds += [node.output[0] for node in graph.node if node.op_type == "Mul" and len(set(node.input)) == 1]
    sums = downstream(graph, seeds, lambda node: node.op_type in MOVES | {"Cast", "ReduceMean", "ReduceSum"})
    return sums | {node.output[0] for node in graph.node if node.op_type in ("Add", "Max") and sums & {*node.input}}


def stored_tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    """Weights, and the values of Constant and ConstantOfShape nodes, by the name that nodes read."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type in ("Constant", "ConstantOfShape"):
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield node.output[0], attribute.t
                elif attribute.name == "value_float":
                    yield node.output[0], numpy_helper.from_array(np.array(attribute.f, np.float32))


def _hides(tensor: TensorProto) -> bool:
    """Whether it holds one huge value, and at most one other."""
    if tensor.data_type not in (TensorProto.FLOAT, *HALVES):
        return False
    values = numpy_helper.to_array(tensor).ravel()
    if len(np.unique(values[:64].astype(np.float32))) > 2:  # spares trained weights the rest
        return False
    distinct = np.unique(values.astype(np.float32))
    return len(distinct) <= 2 and bool((np.abs(distinct) >= -MASK_LEVEL).any())


def may_hold_masks(graph: onnx.GraphProto) -> set[str]:
    """The tensors that a huge constant can reach unchanged in size."""
    seeds = [name for name, tensor in stored_tensors(graph) if _hides(tensor)]
    return downstream(graph, seeds, lambda node: node.op_type in _CARRY_A_MASK)


def masks(graph: onnx.GraphProto) -> set[str]:
    """The tensors on the way from a huge constant to a softmax, where it only has to be large enough."""
    scores = [name for node in graph.node if node.op_type in _TAKE_A_MASK for name in node.input]
    if not scores:
        return set()
    return may_hold_masks(graph) & upstream(graph, scores, lambda node: node.op_type in _CARRY_A_MASK)
