"""The Q/DQ pairs of a tidied model's main graph."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType, is_float
from trtlab.core.graph import NodeGraph, Role
from trtlab.core.quantization import Pair
from trtlab.frontends.onnx.custom.nvidia_quantizing import DEQUANTIZERS, QUANTIZERS, STORED_TYPES, limits_of, spread
from trtlab.frontends.onnx.graph import all_nodes, attributes_of
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.pairs.activations import ACTIVATIONS, NO_BOUNDS, Bounds, bounds_in, guessed_bounds

# Rounding gives the same before one of these as after it, so TensorRT may move a pair across them.
COMMUTING = frozenset({"Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


@dataclass(frozen=True, eq=False)
class PairNodes:
    """A pair's nodes and constants. The scale and zero point are None where they follow from the data."""

    quantize: onnx.NodeProto | None  # None for a weight that is stored quantised
    dequantizers: tuple[onnx.NodeProto, ...]
    casts: tuple[onnx.NodeProto, ...]  # to the type that the values have already, which PyTorch once wrote
    dtype: DType
    float_type: DType  # that it gives
    is_weight: bool
    scale: Array | None
    zero: Array | None
    dequantizing_scale: Array | None
    products: tuple[tuple[str, int], ...]  # those that it is an operand of: each node's name, and the slot
    bounds: Bounds = NO_BOUNDS  # of the Relu or Clip that it has taken the place of
    is_guess: bool = False  # only its range tells of that

    @property
    def first(self) -> onnx.NodeProto:
        return self.quantize or self.dequantizers[0]

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def source(self) -> str:
        return self.first.input[0]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(node.output[0] for node in self.dequantizers)

    @property
    def is_bias(self) -> bool:
        return self.dtype == np.int32

    @property
    def is_symmetric(self) -> bool:
        return self.dtype.kind != "u" and (self.zero is None or not self.zero.astype(np.float32).any())

    @cached_property
    def plain(self) -> Pair:
        names = tuple(node.name for node in self.dequantizers)
        return Pair(self.name, names, self.outputs, self.dtype, self.is_weight, self.quantize is None, self.is_guess)

    def spread(self, values: Array, shape: tuple[int, ...]) -> Array:
        attributes = attributes_of(self.first)
        return spread(values, shape, attributes.get("axis", 1), attributes.get("block_size", 0))


def has_pairs(model: onnx.ModelProto) -> bool:
    return any(node.op_type in DEQUANTIZERS for node in model.graph.node)


def find_pairs(model: onnx.ModelProto, original: onnx.ModelProto | None = None) -> list[PairNodes]:
    """In the graph's order. A tensor that enters or leaves the model quantised belongs to none.

    `original` is the float model, which tells what activations the pairs stand for.
    """
    if not has_pairs(model):
        return []
    finder, pairs = _Finder(model, original), list[PairNodes]()
    taken: set[str] = set()
    for node in finder.candidates:
        if node.name not in taken and (pair := finder.pair_from(node)):
            taken.update(own.name for own in pair.dequantizers)
            pairs.append(pair)
    return pairs


def unpaired_quantizers(model: onnx.ModelProto, pairs: list[Pair]) -> list[str]:
    """The nodes that round a tensor which the model goes on with, but that belong to no pair."""
    if not any(node.op_type in DEQUANTIZERS for node in all_nodes(model.graph)):
        return []
    paired, read = {pair.name for pair in pairs}, {name for node in all_nodes(model.graph) for name in node.input}
    nodes = (node for node in all_nodes(model.graph) if node.op_type in QUANTIZERS and node.name not in paired)
    graph = node_graph(model.graph)
    return [node.name for node in nodes if node.output[0] in read and not _only_leaves(node.output[0], graph)]


def _only_leaves(tensor: str, graph: NodeGraph) -> bool:
    reached = graph.downstream([tensor])
    later = [node for node in graph.nodes if reached.intersection(node.sources)]
    return tensor in graph.producers and all(node.role is Role.MOVES or node.op == "Cast" for node in later)


class _Finder:
    def __init__(self, model: onnx.ModelProto, original: onnx.ModelProto | None) -> None:
        self._graph = node_graph(model.graph)
        self._nodes = {node.name: node for node in model.graph.node}
        self._varying = self._graph.downstream(self._graph.inputs)
        self._known_bounds = bounds_in(original) if original and not has_pairs(original) else {}
        self.candidates = [
            node for node in model.graph.node if node.op_type in QUANTIZERS | DEQUANTIZERS and node.input
        ]
        stepper = Stepper(model.graph, NodeRunner(model, is_widened=False), {}, {})
        self._constants = stepper.keep(name for node in self.candidates for name in node.input)

    def _constant(self, node: onnx.NodeProto, slot: int) -> Array | None:
        name = node.input[slot] if slot < len(node.input) else ""
        value = self._constants.value(name) if name and name not in self._varying else None
        return value if isinstance(value, np.ndarray) else None

    def pair_from(self, first: onnx.NodeProto) -> PairNodes | None:
        graph, is_stored = self._graph, first.op_type in DEQUANTIZERS
        if is_stored:
            if (stored := self._constant(first, 0)) is None or _is_a_scale(first, graph):
                return None
            members, dtype = [first], stored.dtype
        else:
            members = [self._nodes[name] for name in dequantizers_of(first.output[0], graph)]
            dtype = _stored_type(first, self._constant(first, 2))
        casts = [node for node in members if node.op_type == "Cast"]
        dequantizers = [node for node in members if node.op_type != "Cast"]
        if not dequantizers or any(helper.tensor_dtype_to_np_dtype(attributes_of(own)["to"]) != dtype for own in casts):
            return None
        last_scale, stated = self._constant(dequantizers[0], 1), attributes_of(dequantizers[0]).get("output_dtype")
        float_type = helper.tensor_dtype_to_np_dtype(stated) if stated else getattr(last_scale, "dtype", FLOAT32)
        pair = PairNodes(
            None if is_stored else first,
            tuple(dequantizers),
            tuple(casts),
            dtype,
            float_type if float_type in (FLOAT16, BFLOAT16) else FLOAT32,
            is_weight=first.input[0] not in self._varying,
            scale=None if len(first.output) > 1 else self._constant(first, 1),
            zero=self._constant(first, 2),
            dequantizing_scale=last_scale,
            products=tuple(use for own in dequantizers for use in _products_of(own.output[0], graph)),
        )
        return self._with_bounds(pair)

    def _with_bounds(self, pair: PairNodes) -> PairNodes:
        producer = self._graph.producers.get(pair.source)
        if pair.is_weight or producer is None or producer.op in ACTIVATIONS:
            return pair
        if pair.source in self._known_bounds:
            return replace(pair, bounds=self._known_bounds[pair.source])
        if pair.scale is None or pair.scale.size != 1 or is_float(pair.dtype):
            return pair
        step, zero = float(pair.scale.item()), 0 if pair.zero is None else int(pair.zero.item())
        bounds = guessed_bounds(pair.source, step, *((limit - zero) * step for limit in limits_of(pair.dtype)))
        return replace(pair, bounds=bounds, is_guess=bounds != NO_BOUNDS and producer.op not in COMMUTING)


def _stored_type(quantize: onnx.NodeProto, zero: Array | None) -> DType:
    if quantize.op_type in STORED_TYPES:
        return STORED_TYPES[quantize.op_type]
    code = attributes_of(quantize).get("output_dtype") or onnx.TensorProto.UINT8
    return helper.tensor_dtype_to_np_dtype(code) if zero is None else zero.dtype


def dequantizers_of(tensor: str, graph: NodeGraph) -> list[str]:
    """With any Casts on the way to them. Empty if anything else takes the quantised values."""
    found, tensors = [], [tensor]
    for name in tensors:  # the list grows as it is read
        for reader in graph.readers.get(name, ()):
            if reader.op in DEQUANTIZERS and reader.inputs[0] == name:
                found.append(reader.name)
            elif reader.op in COMMUTING or reader.op == "Cast":
                tensors.append(reader.outputs[0])
                found += [reader.name] if reader.op == "Cast" else []
            elif reader.op != "Shape":
                return []
    return [] if set(tensors).intersection(graph.outputs) else found


def _is_a_scale(node: onnx.NodeProto, graph: NodeGraph) -> bool:
    """The scales of fp4 blocks are themselves quantised."""
    readers = graph.readers.get(node.output[0], [])
    return bool(readers) and all(reader.op in DEQUANTIZERS and reader.inputs[1] == node.output[0] for reader in readers)


def _products_of(tensor: str, graph: NodeGraph) -> list[tuple[str, int]]:
    uses, tensors = [], [tensor]
    for name in tensors:  # the list grows as it is read
        for reader in graph.readers.get(name, ()):
            if reader.op in PRODUCTS:
                uses += [(reader.name, slot) for slot, operand in enumerate(reader.inputs[:2]) if operand == name]
            elif reader.op in COMMUTING and reader.inputs[0] == name:
                tensors.append(reader.outputs[0])
    return uses
