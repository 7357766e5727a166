"""The error model of each output of an ONNX graph, from the nodes that its values pass through."""

import math

import onnx
from onnx import TensorProto

from trtlab.core.dtypes import Dims
from trtlab.core.program import ErrorModel
from trtlab.frontends.onnx.graph import all_graphs, all_nodes, attributes_of, bodies, dims_of, sources_of

_ANY_SHAPE_LENGTH = 64  # assumed for a sum whose length shape inference does not give
_EXACT_TYPES = frozenset(
    code for name, code in TensorProto.DataType.items() if name.startswith(("INT", "UINT", "BOOL", "STRING"))
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRODUCTS = _names("MatMul Gemm Einsum Attention LSTM GRU RNN LinearAttention STFT")
PRODUCT_OPS = _PRODUCTS | {"Conv", "ConvTranspose"}
_WINDOWS = _names("Conv ConvTranspose CausalConvWithState AveragePool LpPool")
_SHRINKING = _names(
    "GlobalAveragePool GlobalLpPool ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
    "ReduceLogSum ReduceLogSumExp"
)
_SAME_SHAPE = _names(
    "Softmax LogSoftmax CumSum LayerNormalization InstanceNormalization GroupNormalization RMSNormalization "
    "LpNormalization MeanVarianceNormalization"
)
_LONG_SUMS = _PRODUCTS | _WINDOWS | _SHRINKING | _SAME_SHAPE
_FEW_TERMS = _names("Add Sub Sum Mean BatchNormalization Resize Upsample GridSample RoiAlign RotaryEmbedding LRN Mod")
_UNIT_SIZED = _names(
    "Sigmoid Tanh Erf Elu Selu Celu Softplus Gelu Mish Swish HardSigmoid HardSwish LogSoftmax Log Sin Cos "
    "ReduceLogSum ReduceLogSumExp LSTM GRU RNN BlackmanWindow HammingWindow HannWindow"
)
_JUMPING = _names(
    "Floor Ceil Round Sign Mod Cast CastLike Where If Hardmax ThresholdedRelu Shrink DequantizeLinear GridSample "
    "Gather GatherElements GatherND"
)
# These hand on a 16-bit input without rounding it again.
_LOSSLESS = _names("Cast CastLike")


def error_models(graph: onnx.GraphProto, allows_tf32: bool) -> list[ErrorModel]:
    facts = _Facts(graph)
    return [facts.error_model(output.name, allows_tf32) for output in graph.output]


def has_products(graph: onnx.GraphProto) -> bool:
    """Whether it has convolutions or matrix products, which TF32 can touch."""
    return any(node.op_type in PRODUCT_OPS for node in all_nodes(graph))


class _Facts:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._producers = {name: node for node in graph.node for name in node.output}
        self._values: dict[str, onnx.ValueInfoProto] = {}
        self._weights: dict[str, onnx.TensorProto] = {}
        self._types: dict[str, int] = {}
        for scope in all_graphs(graph):
            for value in (*scope.input, *scope.value_info, *scope.output):
                self._values[value.name], self._types[value.name] = value, value.type.tensor_type.elem_type
            for tensor in scope.initializer:
                self._weights[tensor.name], self._types[tensor.name] = tensor, tensor.data_type

    def _dims(self, name: str) -> Dims | None:
        if name in self._weights:
            return tuple(self._weights[name].dims)
        return dims_of(self._values[name]) if name in self._values else None

    def error_model(self, output: str, allows_tf32: bool) -> ErrorModel:
        if self._types.get(output) in _EXACT_TYPES:
            return ErrorModel("exact")
        nodes = self._nodes_behind(output)
        ops = {node.op_type for node in nodes}
        rounded = {self._types.get(name) for node in nodes for name in _computed_in(node)}
        if TensorProto.BFLOAT16 in rounded:
            precision = "bf16"
        elif TensorProto.FLOAT16 in rounded:
            precision = "fp16"
        else:
            precision = "tf32" if allows_tf32 and ops & _LONG_SUMS else "fp32"  # TF32 only touches inner products
        terms = 1 + sum(self._sum_length(node) - 1 for node in nodes)
        return ErrorModel(
            precision,
            terms,
            unit_sized=bool(ops & _UNIT_SIZED),
            may_jump=bool(ops & _JUMPING),
            longest_sum=max(map(self._length_over_axes, nodes), default=1),
            makes_weights=bool(ops & {"DFT", "STFT"}),
        )

    def _nodes_behind(self, output: str) -> list[onnx.NodeProto]:
        """Those whose rounding can reach an output. Shapes, indices and masks carry none."""
        nodes: list[onnx.NodeProto] = []
        seen, pending = set(), [output]
        while pending:
            name = pending.pop()
            if name in seen or name not in self._producers or self._types.get(name) in _EXACT_TYPES:
                continue
            node = self._producers[name]
            seen.update(node.output)
            nodes += [node, *(inner for body in bodies(node) for inner in body.node)]
            pending += node.input[:1] if node.op_type.endswith("Like") else sources_of(node)
        return nodes

    def _sum_length(self, node: onnx.NodeProto) -> int:
        """About how many terms each of a node's outputs adds up; 1 for a node that adds none."""
        op = node.op_type
        if op in _FEW_TERMS:
            return max(len(node.input), 2)
        if op not in _LONG_SUMS:
            return 1
        source, result = self._dims(node.input[0]), self._dims(node.output[0])
        if not source or result is None:
            return _ANY_SHAPE_LENGTH
        sizes = [size or 1 for size in source]
        if op in _SHRINKING:
            length = _elements(source) // _elements(result)
        elif op in _WINDOWS and len(node.input) > 1:
            length = _elements((self._dims(node.input[1]) or ())[1:])
        elif op in _WINDOWS:
            length = math.prod(size for item in node.attribute if item.name == "kernel_shape" for size in item.ints)
        else:
            length = sizes[-1] if op == "MatMul" else max(sizes)
        return max(length, 2)

    def _length_over_axes(self, node: onnx.NodeProto) -> int:
        """At most how many terms a node adds up where that can be several axes' worth; 1 for other nodes."""
        op = node.op_type
        if op not in _LONG_SUMS or not (source := self._dims(node.input[0])):
            return 1
        attributes = attributes_of(node)
        match op:
            case "InstanceNormalization":
                return _elements(source[2:])
            case "GroupNormalization":
                return _elements(source[1:]) // max(attributes.get("num_groups", 1), 1)
            case "MeanVarianceNormalization":
                axes = {axis % len(source) for axis in attributes.get("axes") or (0, 2, 3)}
                return _elements(tuple(source[axis] for axis in axes))
            case "LayerNormalization" | "RMSNormalization":
                return _elements(source[attributes.get("axis", -1) :])
            case "Softmax" | "LogSoftmax":  # before opset 13 they flatten their input, by default from axis 1
                return _elements(source[attributes.get("axis", 1) :])
            case "ConvTranspose":  # its weights have the input's channels first
                weights = self._dims(node.input[1]) or ()
                return _elements(weights[:1] + weights[2:])
            case "Einsum":
                return max(_elements(self._dims(name) or ()) for name in node.input)
            case "Attention":
                return max(size or 1 for size in self._dims(node.input[1]) or (1,))
        return 1


def _computed_in(node: onnx.NodeProto) -> list[str]:
    """The values whose types a node may compute in."""
    if node.op_type == "Constant":
        return []
    return [*node.output] if node.op_type in _LOSSLESS else [*node.input, *node.output]


def _elements(dims: Dims) -> int:
    return math.prod(size or 1 for size in dims)
