"""Huge constants, such as those that hide attention scores, told apart by how a graph uses them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.frontends.onnx.models.flow import MOVES
from trtlab.frontends.onnx.twin import HALVES
from trtlab.frontends.onnx.weights import array_of
from trtlab.judge.drift import MASK_LEVEL

_ANY = range(2**31)
# The inputs from which a huge value can reach the output. One that divides or bounds can't.
_CARRYING_SLOTS: dict[str, Collection[int]] = {
    **dict.fromkeys(MOVES | {"Cast", "CastLike", "Clip", "Div", "Neg", "Trilu"}, (0,)),
    **dict.fromkeys(("Add", "Concat", "Max", "Min", "Mul", "Sub"), _ANY),
    **dict.fromkeys(("Pad", "ScatterND"), (0, 2)),
    "Where": (1, 2),
}
_KEEP_THE_VALUE = MOVES | {"Cast", "CastLike", "Trilu", "Where"}
_SOFTMAX_SLOTS = {"Softmax": 0, "Attention": 3}


@dataclass(frozen=True)
class HugeConstant:
    name: str
    extreme: float  # its value of the largest magnitude
    reached: set[str]  # the tensors that may hold it, itself included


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


def huge_constants(proto: onnx.GraphProto, graph: NodeGraph) -> list[HugeConstant]:
    """Those that hold one huge value, and at most one other."""
    extremes = {name: _extreme(tensor) for name, tensor in stored_tensors(proto)}
    return [
        HugeConstant(name, extreme, _reached(graph, name, extreme))
        for name, extreme in extremes.items()
        if abs(extreme) >= -MASK_LEVEL
    ]


def _extreme(tensor: TensorProto) -> float:
    """0 for a tensor of more than two values, or of no floats."""
    if tensor.data_type not in (TensorProto.FLOAT, *HALVES):
        return 0.0
    values = array_of(tensor).ravel()
    if len(np.unique(values[:64].astype(np.float32))) > 2:  # spares trained weights the rest
        return 0.0
    distinct = np.unique(values.astype(np.float32)).tolist()
    return max(distinct, key=abs, default=0.0) if len(distinct) <= 2 else 0.0


def _slots_of(node: Node, tensor: str) -> set[int]:
    return {slot for slot, name in enumerate(node.inputs) if name == tensor}


def _carries(node: Node, tensor: str) -> bool:
    return any(slot in _CARRYING_SLOTS.get(node.op, ()) for slot in _slots_of(node, tensor))


def _reached(graph: NodeGraph, constant: str, extreme: float) -> set[str]:
    bounding = "Max" if extreme < 0 else "Min"
    reached, pending = {constant}, [constant]
    while pending:
        tensor = pending.pop()
        for node in graph.readers.get(tensor, ()):
            if _carries(node, tensor) and (node.op, tensor) != (bounding, constant):
                pending += set(node.outputs) - reached
                reached.update(node.outputs)
    return reached


def may_hold_masks(proto: onnx.GraphProto, graph: NodeGraph) -> set[str]:
    """The tensors that a huge constant can reach."""
    return set().union(*(constant.reached for constant in huge_constants(proto, graph)))


def hidden_scores(mask: HugeConstant, others: list[HugeConstant], graph: NodeGraph) -> set[str] | None:
    """The scores that a constant hides from a softmax, if any other huge value would do the same. Otherwise None.

    That holds where it takes the place of scores, or is added to them whatever the data. Where the data decide what
    is added, a whole row may be hidden, and what that row gives depends on how much of the scores the sum absorbs.
    """
    is_alone = all(mask.reached.isdisjoint(other.reached) for other in others if other is not mask)
    if mask.extreme > 0 or not is_alone or mask.reached.intersection(graph.outputs):
        return None
    scores: set[str] = set()
    for tensor in mask.reached:
        for node in graph.readers.get(tensor, ()):
            if node.role is Role.MEASURES:
                continue
            ends_it = _slots_of(node, tensor) == {_SOFTMAX_SLOTS.get(node.op)}
            is_added = node.op in ("Add", "Attention")
            if not (ends_it or (_carries(node, tensor) and (is_added or node.op in _KEEP_THE_VALUE))):
                return None
            if is_added and tensor in graph.data:
                return None
            scores.update(name for name in node.inputs if name not in mask.reached and _carries(node, name))
    return scores
