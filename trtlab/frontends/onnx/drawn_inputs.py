"""The values to draw for a model's input, from what the nodes that read it accept."""

import math

import numpy as np
import onnx

from trtlab.core.dtypes import DType, Shape, is_float
from trtlab.frontends.onnx.graph import attributes_of
from trtlab.frontends.onnx.operators.domains import domain_for
from trtlab.space.data import Domain, between, indices

_KEEP_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SMALL_COUNTS = {("Tile", 1), ("ConstantOfShape", 0), ("Slice", 2), ("Range", 2), ("Slice", 4)}


def domain_of_input(graph: onnx.GraphProto, name: str, dtype: DType, shapes: dict[str, Shape]) -> Domain | None:
    """What the first node that is particular about this input accepts."""
    aliases = {name}
    for node in graph.node:
        for slot in (slot for slot, used in enumerate(node.input) if used in aliases):
            data = shapes.get(node.input[0])
            domain = domain_for(node.op_type, slot, attributes_of(node), data) or _of_a_setting(node, slot, data)
            if domain:
                return domain
            if node.op_type in _KEEP_VALUES and not slot and not is_float(dtype):
                aliases.add(node.output[0])
    # In a larger model, integers of unknown use are masks, segment ids or indices: 0 and 1 suit them all.
    computing = sum(node.op_type != "Constant" for node in graph.node)
    return indices(0, 2) if computing > 1 and not is_float(dtype) else None


def _starting_with(first: list[float], rest: float = 1) -> Domain:
    return lambda values, _: np.reshape([*first, *[rest] * values.size][: values.size], values.shape)


def _of_a_setting(node: onnx.NodeProto, slot: int, data: Shape | None) -> Domain | None:
    """Values for an axis, count or size that the model takes at run time. `data` is the first input's shape."""
    place, op = (node.op_type, slot), node.op_type
    if place == ("CumSum", 1):
        return indices(-len(data), len(data)) if data else indices(-1, 1)
    if place in (("Unsqueeze", 1), ("Slice", 3), ("Pad", 3)) or (op.startswith("Reduce") and slot == 1):
        return lambda values, _: np.arange(values.size).reshape(values.shape)
    if place in _SMALL_COUNTS:
        return indices(1, 3)
    if place == ("Pad", 1):
        return indices(0, 2)
    if place in (("Slice", 1), ("Range", 0)):
        return _starting_with([], 0)
    if place in (("Range", 1), ("OneHot", 1)):
        return indices(3, 8)
    if place == ("Resize", 2):
        return _starting_with([1, 1], 2)
    if place == ("Expand", 1):
        return _starting_with([])
    if place == ("TopK", 1):
        return between(0.5, data[attributes_of(node).get("axis", -1) % len(data)] if data else 1)
    if data is None:
        return None
    if place == ("Reshape", 1):
        return _starting_with([math.prod(data)])
    if place == ("Resize", 3):
        return _starting_with([*data[:2], *(2 * size for size in data[2:])])
    if place == ("Squeeze", 1):
        return _starting_with([axis for axis, size in enumerate(data) if size == 1])
    if place == ("Split", 1) and data:
        return _starting_with([data[attributes_of(node).get("axis", 0) % len(data)] - len(node.output) + 1])
    return None
