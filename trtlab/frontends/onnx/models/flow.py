"""What a sorted graph's structure tells of its tensors, without running it."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.frontends.onnx.graph import bodies, runtime_inputs, sources_of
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
_MAGNIFY_A_ZERO = frozenset({"Div", "Log", "Pow", "Reciprocal", "Sqrt"})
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


def _role_of(op: str) -> Role:
    roles = {Role.MOVES: MOVES, Role.MAGNIFIES: _MAGNIFY_A_ZERO, Role.MEASURES: SHAPE_ONLY, Role.DRAWS: RANDOM}
    usual = Role.CONSTANT if op == "Constant" else Role.COMPUTES
    return next((role for role, ops in roles.items() if op in ops), usual)


def _node_of(node: onnx.NodeProto) -> Node:
    slots = _SIZING_SLOTS.get(node.op_type, ())
    return Node(
        node.name,
        node.op_type,
        _role_of(node.op_type),
        tuple(node.input),
        tuple(filter(None, node.output)),
        tuple(sources_of(node)),
        frozenset(name for slot, name in enumerate(node.input) if name and slot in slots),
        tuple(_node_of(inner) for body in bodies(node) for inner in body.node),
    )


def node_graph(graph: onnx.GraphProto) -> NodeGraph:
    """The nodes and edges of a sorted graph."""
    inputs, outputs = ([value.name for value in values] for values in (runtime_inputs(graph), graph.output))
    return NodeGraph(list(map(_node_of, graph.node)), inputs, outputs)


def squares(graph: NodeGraph) -> set[str]:
    """The tensors that are a square, or a sum of squares, as in a normalisation."""
    seeds = [node.outputs[0] for node in graph.nodes if node.op in ("Pow", "ReduceSumSquare")]
    seeds += [node.outputs[0] for node in graph.nodes if node.op == "Mul" and len(set(node.inputs)) == 1]
    sums = graph.downstream(seeds, lambda node: node.op in MOVES | {"Cast", "ReduceMean", "ReduceSum"})
    return sums | {node.outputs[0] for node in graph.nodes if node.op in ("Add", "Max") and sums & {*node.inputs}}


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
    return node_graph(graph).downstream(seeds, lambda node: node.op in _CARRY_A_MASK)


def masks(graph: onnx.GraphProto) -> set[str]:
    """The tensors on the way from a huge constant to a softmax, where it only has to be large enough."""
    scores = [name for node in graph.node if node.op_type in _TAKE_A_MASK for name in node.input]
    if not scores:
        return set()
    return may_hold_masks(graph) & node_graph(graph).upstream(scores, lambda node: node.op in _CARRY_A_MASK)
