"""The Q/DQ pairs of a tidied model's main graph."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from trtlab.core.dtypes import Array, DType
from trtlab.core.graph import NodeGraph
from trtlab.core.quantization import Pair
from trtlab.frontends.onnx.custom.nvidia_quantizing import DEQUANTIZERS, QUANTIZERS, STORED_TYPES, limits_of, spread
from trtlab.frontends.onnx.graph import attributes_of
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Stepper

# Rounding gives the same before one of these as after it, so TensorRT may move a pair across them.
COMMUTING = frozenset({"Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_RELU6 = 6
_OF_A_CLIP = re.compile(r"/Clip(_\d+)?_output_0$")  # as PyTorch names it


@dataclass(frozen=True, eq=False)
class PairNodes:
    """A pair's nodes and constants. The scale and zero point are None where they follow from the data."""

    quantize: onnx.NodeProto | None  # None for a weight that is stored quantised
    dequantizers: tuple[onnx.NodeProto, ...]
    dtype: DType
    is_weight: bool
    scale: Array | None
    zero: Array | None
    dequantizing_scale: Array | None
    products: tuple[tuple[str, int], ...]  # those that it is an operand of: each node's name, and the slot
    is_after_a_clip: bool  # its tensor is named as a Clip's output, which no Clip gives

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
        return Pair(self.name, names, self.outputs, self.dtype, self.is_weight, self.quantize is None)

    def spread(self, values: Array, shape: tuple[int, ...]) -> Array:
        attributes = attributes_of(self.first)
        return spread(values, shape, attributes.get("axis", 1), attributes.get("block_size", 0))

    @cached_property
    def bounds(self) -> tuple[float | None, float | None]:
        """Those of an activation function that the pair has taken the place of.

        ONNX Runtime drops a Relu or Clip where a pair's own range does its work, so the float model must get it back.
        """
        if self.is_weight or self.is_symmetric or self.scale is None or self.scale.size != 1:
            return None, None
        step, zero = float(self.scale.item()), 0 if self.zero is None else int(self.zero.item())
        low, high = ((limit - zero) * step for limit in limits_of(self.dtype))
        if self.is_after_a_clip:
            return _if_whole(low, step), _if_whole(high, step)
        return (0, _RELU6 if abs(high - _RELU6) < step / 100 else None) if low == 0 else (None, None)


def _if_whole(bound: float, step: float) -> float | None:
    return round(bound) if abs(bound - round(bound)) <= 0.51 * step else None


def find_pairs(model: onnx.ModelProto, runner: NodeRunner) -> list[PairNodes]:
    """In the graph's order. A tensor that enters or leaves the model quantised belongs to none."""
    nodes = {node.name: node for node in model.graph.node}
    if not any(node.op_type in DEQUANTIZERS for node in nodes.values()):
        return []
    graph = node_graph(model.graph)
    varying = graph.downstream(graph.inputs)
    ours = [node for node in nodes.values() if node.op_type in QUANTIZERS | DEQUANTIZERS and len(node.input) > 0]
    constants = Stepper(model.graph, runner, {}, {}).keep(name for node in ours for name in node.input)

    def constant(node: onnx.NodeProto, slot: int) -> Array | None:
        name = node.input[slot] if slot < len(node.input) else ""
        value = constants.value(name) if name and name not in varying else None
        return value if isinstance(value, np.ndarray) else None

    pairs, taken = [], set[str]()
    for node in ours:
        if node.op_type in QUANTIZERS:
            dequantizers = [nodes[name] for name in dequantizers_of(node.output[0], graph)]
            dtype = _stored_type(node, constant(node, 2))
        elif node.name not in taken and (stored := constant(node, 0)) is not None and not _is_a_scale(node, graph):
            dequantizers, dtype = [node], stored.dtype
        else:
            continue
        if dequantizers:
            taken.update(own.name for own in dequantizers)
            is_dynamic, producer = len(node.output) > 1, graph.producers.get(node.input[0])
            pairs.append(
                PairNodes(
                    node if node.op_type in QUANTIZERS else None,
                    tuple(dequantizers),
                    dtype,
                    is_weight=node.input[0] not in varying,
                    scale=None if is_dynamic else constant(node, 1),
                    zero=constant(node, 2),
                    dequantizing_scale=constant(dequantizers[0], 1),
                    products=tuple(use for own in dequantizers for use in _products_of(own.output[0], graph)),
                    is_after_a_clip=bool(_OF_A_CLIP.search(node.input[0]) and producer and producer.op != "Clip"),
                )
            )
    return pairs


def _stored_type(quantize: onnx.NodeProto, zero: Array | None) -> DType:
    if quantize.op_type in STORED_TYPES:
        return STORED_TYPES[quantize.op_type]
    code = attributes_of(quantize).get("output_dtype") or onnx.TensorProto.UINT8
    return helper.tensor_dtype_to_np_dtype(code) if zero is None else zero.dtype


def dequantizers_of(tensor: str, graph: NodeGraph) -> list[str]:
    """Empty if anything else takes the quantised values."""
    found, tensors = [], [tensor]
    for name in tensors:  # the list grows as it is read
        for reader in graph.readers.get(name, ()):
            if reader.op in DEQUANTIZERS and reader.inputs[0] == name:
                found.append(reader.name)
            elif reader.op in COMMUTING:
                tensors.append(reader.outputs[0])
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
