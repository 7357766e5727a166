"""Comparing TensorRT's shapes with ONNX's over a whole profile, and choosing the sizes at which to check values.

TensorRT infers a parsed network's shapes anew whenever an input's shape is set, which takes microseconds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from trtlab.core.dtypes import Dims, Shape
from trtlab.core.facts import Fact, fact
from trtlab.core.model import Sizes
from trtlab.frontends.onnx.graph import attributes_of, constants_of, dims_of, runtime_inputs
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.model import forget_shapes, symbols_of
from trtlab.frontends.onnx.models.flow import WINDOWED
from trtlab.frontends.onnx.parser import parse_into
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.trt.edition import TensorRT

_SIZED = WINDOWED | {"DepthToSpace", "Pad", "Slice", "Split"}
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_POOL_OPSET = 22  # from here on, ONNX drops a window that starts in the padding, as the runtimes always did
_MAX_SIZES = 4096
_MAX_LAYER_VISITS = 2_000_000  # for one dimension
_MIN_SIZES = 64
_MAX_STRIDE_POINTS = 3


@dataclass
class Sweep:
    """Sizes within a profile that are worth a run of the model."""

    chosen: list[tuple[Sizes, Fact | None]] = field(default_factory=list)  # one that can't run says which can
    notes: list[Fact] = field(default_factory=list)


@dataclass(frozen=True)
class _Shapes:
    """What TensorRT's shapes show at one set of sizes."""

    differing: frozenset[str]  # the nodes to which ONNX gives another shape
    remainders: frozenset[tuple[str, int, int]]  # a strided node, an axis, and what its stride leaves of that size


def sweep_sizes(model: onnx.ModelProto, tensorrt: TensorRT, ranges: Mapping[str, Sequence[int]]) -> Sweep | None:
    """None if the parser refuses the model. Each dimension goes through its range with the others at their opt."""
    if all(low == high for low, _, high in ranges.values()):
        return Sweep()
    definition = tensorrt.new_network()
    parser = tensorrt.trt.OnnxParser(definition, tensorrt.logger)
    bare = copy_of(model)
    forget_shapes(bare.graph)
    try:
        is_parsed, _weights = parse_into(parser, bare)
        if not is_parsed:
            return None
        return _swept(
            _ShapeProbe(model, definition), ranges, max(_MAX_LAYER_VISITS // (definition.num_layers or 1), _MIN_SIZES)
        )
    finally:
        tensorrt.take_errors()


def _swept(probe: "_ShapeProbe", ranges: Mapping[str, Sequence[int]], most: int) -> Sweep | None:
    low, best, high = ({symbol: span[corner] for symbol, span in ranges.items()} for corner in range(3))
    corners = list(filter(None, map(probe.at, (low, best, high))))
    if not corners:
        return None
    sweep, differing = Sweep(), {node for shapes in corners for node in shapes.differing}
    covered = {remainder for shapes in corners for remainder in shapes.remainders}
    candidates: list[tuple[Sizes, _Shapes]] = []
    for symbol in (symbol for symbol in ranges if low[symbol] < high[symbol]):
        # Shapes repeat with the product of the strides, so a range that is too long is covered by its start.
        sizes = range(low[symbol], high[symbol] + 1)[: min(most, _MAX_SIZES)]
        found = {size: probe.at(best | {symbol: size}) for size in sizes}
        running = {size: shapes for size, shapes in found.items() if shapes}
        sweep.notes.append(fact("shapes_compared", count=len(sizes), symbol=symbol, low=sizes[0], high=sizes[-1]))
        for size, shapes in running.items():
            candidates.append((best | {symbol: size}, shapes))
            if shapes.differing - differing:
                differing |= shapes.differing
                covered |= shapes.remainders
                sweep.chosen.append((best | {symbol: size}, None))
        if running and (stuck := [size for size in sizes if size > min(running) and size not in running]):
            sweep.chosen.append((best | {symbol: stuck[0]}, _size_rule(symbol, list(running))))
    # All dimensions at once, so that one run tries several.
    for step in range(1, _MIN_SIZES):
        sizes_at_once = {symbol: min(low[symbol] + step, high[symbol]) for symbol in ranges if symbol in probe.strided}
        if shapes_at_once := probe.at(low | sizes_at_once):
            candidates.append((low | sizes_at_once, shapes_at_once))
    for _ in range(_MAX_STRIDE_POINTS if candidates else 0):
        chosen, shapes = max(
            candidates, key=lambda pair: (len(pair[1].remainders - covered), -math.prod(pair[0].values()))
        )
        if shapes.remainders <= covered:
            break
        covered |= shapes.remainders
        sweep.chosen.append((chosen, None))
    return sweep


def _size_rule(symbol: str, running: list[int]) -> Fact | None:
    steps = set(np.diff(running).tolist())
    if len(steps) != 1 or (step := steps.pop()) == 1:
        return None
    if running[0] % step:
        return fact("only_steps", symbol=symbol, step=step, first=running[0], second=running[1])
    return fact("only_multiples", symbol=symbol, step=step)


class _ShapeProbe:
    def __init__(self, model: onnx.ModelProto, definition: Any) -> None:
        self._opset, self._declared = opset_of(model), {value.name: value for value in runtime_inputs(model.graph)}
        self._inputs = [
            tensor
            for tensor in map(definition.get_input, range(definition.num_inputs))
            if tensor.name in self._declared
        ]
        self._outputs = list(map(definition.get_output, range(definition.num_outputs)))
        layers = map(definition.get_layer, range(definition.num_layers))
        given = [layer.get_output(slot) for layer in layers for slot in range(layer.num_outputs)]
        self._tensors = {tensor.name: tensor for tensor in (*given, *self._inputs) if tensor is not None}
        self._constants = dict(constants_of(model.graph))
        self._nodes = [
            node
            for node in model.graph.node
            if node.op_type in _SIZED
            and not node.domain
            and onnx.defs.has(node.op_type, self._opset)
            and node.input
            and node.input[0] in self._tensors
            and node.output[0] in self._tensors
        ]
        self._strides = {node.name: self._strides_of(node) for node in self._nodes}
        self._by_onnx: dict[tuple[str, Shape], Dims | None] = {}
        self.strided = {
            symbol for value in self._declared.values() for axis, symbol in symbols_of(value).items() if axis
        }

    def at(self, sizes: Sizes) -> _Shapes | None:
        """None where TensorRT can infer no shapes."""
        for tensor in self._inputs:
            value = self._declared[tensor.name]
            symbols = symbols_of(value)
            tensor.shape = [
                sizes[symbols[axis]] if axis in symbols else size for axis, size in enumerate(dims_of(value) or ())
            ]
        try:
            for output in self._outputs:
                tuple(output.shape)
            shapes = [
                [tuple(self._tensors[name].shape) for name in (node.input[0], node.output[0])] for node in self._nodes
            ]
        except (RuntimeError, ValueError):
            return None
        differing, remainders = set(), set()
        for node, (before, after) in zip(self._nodes, shapes, strict=True):
            if min((*before, *after), default=0) < 0:  # it depends on the data
                continue
            expected = self._shape_by_onnx(node, before)
            if expected is not None and any(
                size not in (None, got) for size, got in zip(expected, after, strict=False)
            ):
                differing.add(node.name)
            strides = zip(reversed(range(len(before))), reversed(self._strides[node.name]), strict=False)
            remainders |= {(node.name, axis, before[axis] % stride) for axis, stride in strides if stride > 1}
        return _Shapes(frozenset(differing), frozenset(remainders))

    def _strides_of(self, node: onnx.NodeProto) -> list[int]:
        """For the last axes of its input. A resize counts as a stride of 2, so that it meets odd and even sizes."""
        return [2, 2] if node.op_type == "Resize" else attributes_of(node).get("strides", [])

    def _shape_by_onnx(self, node: onnx.NodeProto, shape: Shape) -> Dims | None:
        if (node.name, shape) not in self._by_onnx:
            self._by_onnx[node.name, shape] = next(self._inferred(node, shape), None)
        return self._by_onnx[node.name, shape]

    def _inferred(self, node: onnx.NodeProto, shape: Shape) -> Iterator[Dims | None]:
        """Gives nothing where a setting is computed, or ONNX objects."""
        others = [name for name in node.input[1:] if name]
        if not all(name in self._constants for name in others):
            return
        constants = {name: self._constants[name] for name in others}
        is_product = node.op_type.startswith("Conv")
        code = constants[others[0]].data_type if is_product else onnx.TensorProto.FLOAT
        types = {name: helper.make_tensor_type_proto(value.data_type, value.dims) for name, value in constants.items()}
        types[node.input[0]] = helper.make_tensor_type_proto(code, shape)
        schema = onnx.defs.get_schema(node.op_type, max(self._opset, _POOL_OPSET if node.op_type in _POOLS else 0))
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, {} if is_product else constants)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError):
            return
        if node.output[0] in inferred:
            yield dims_of(helper.make_value_info("", inferred[node.output[0]]))
