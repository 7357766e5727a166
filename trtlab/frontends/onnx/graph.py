"""ONNX graphs: a small builder for those that ops are lowered to, and ways to read any."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import INT64, Array, Dims, DType
from trtlab.core.endings import require

IR_VERSION = 10


class Graph:
    """Collects nodes. Tensors go by name, and the op's own are there from the start."""

    def __init__(self, dims: dict[str, Dims], dtype: DType, opset: int) -> None:
        self.dims = dims
        self.dtype = dtype
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output, and return that output's name."""
        require(onnx.defs.has(op_type, self.opset), f"opset {self.opset} has no {op_type}")
        output = f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], name=output, **attributes))
        return output

    def constant(self, value: Any, dtype: DType | None = None) -> str:
        """Add a constant, by default of the case's element type."""
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value).astype(dtype or self.dtype), name))
        return name

    def ints(self, values: int | Sequence[int]) -> str:
        return self.constant(values, INT64)

    def with_axes(self, op_type: str, data: str, axes: Sequence[int], **attributes: Any) -> str:
        """Add a node whose `axes` is an attribute in old opsets and an input in new ones."""
        if "axes" in onnx.defs.get_schema(op_type, self.opset).attributes:
            return self.node(op_type, data, axes=list(axes), **attributes)
        return self.node(op_type, data, self.ints(axes), **attributes)

    def sizes(self, name: str, start: int, end: int) -> str:
        """Dimensions `start` to `end` of one of the op's tensors, as a vector."""
        dims = self.dims[name][start:end]
        if None not in dims:
            return self.constant(dims, INT64)
        return self.node("Slice", self.node("Shape", name), self.ints([start]), self.ints([end]))


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, then the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        yield from bodies(node)


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from all_graphs(attribute.g)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for scope in all_graphs(graph) for node in scope.node)


def sources_of(node: onnx.NodeProto) -> list[str]:
    """The values that a node reads, those that its bodies take from outside included."""
    read, inner = node.input[:], set()
    for body in bodies(node) if node.op_type != "Constant" else ():
        inner |= {value.name for value in (*body.input, *body.initializer)}
        inner |= {name for member in body.node for name in member.output}
        read += [name for member in body.node for name in member.input] + [value.name for value in body.output]
    inner = inner.difference(node.input) if inner else inner
    return [name for name in dict.fromkeys(read) if name and name not in inner]


def dims_of(value: onnx.ValueInfoProto) -> Dims | None:
    """A value's shape, or None where even the rank is unknown."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    # Some exporters write -1 for a dynamic size.
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim
    )


def has_dims(array: Array, dims: Dims) -> bool:
    """None stands for any size."""
    return array.ndim == len(dims) and all(size in (None, found) for size, found in zip(dims, array.shape, strict=True))


def runtime_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old models list their weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def overridable_weights(model: onnx.ModelProto) -> set[str]:
    """The weights that are only an input's default. Before IR version 4, all had to be listed as inputs."""
    inputs = {value.name for value in model.graph.input} if model.ir_version >= 4 else set()
    return {tensor.name for tensor in model.graph.initializer if tensor.name in inputs}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's numbers and strings, as JSON data."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, float):
            return float(str(np.float32(value)))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    kinds = onnx.AttributeProto
    simple = (kinds.INT, kinds.INTS, kinds.FLOAT, kinds.FLOATS, kinds.STRING, kinds.STRINGS)
    return {
        attribute.name: plain(helper.get_attribute_value(attribute))
        for attribute in node.attribute
        if attribute.type in simple
    }


def is_custom(node: onnx.NodeProto) -> bool:
    """Whether its operator is not one of ONNX's standard ones."""
    return node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type)


def forget_inner_types(graph: onnx.GraphProto) -> None:
    """Drops what the file says of inner tensors, which a change may outdate. Only custom nodes' can't be inferred."""
    custom = {name for node in graph.node if is_custom(node) for name in node.output}
    for position in reversed(range(len(graph.value_info))):
        if graph.value_info[position].name not in custom:
            del graph.value_info[position]


def custom_ops(model: onnx.ModelProto) -> list[str]:
    """The operators of a model that are neither ONNX's nor its own functions."""
    domains = {"", "ai.onnx", *(function.domain for function in model.functions)}
    return sorted({f"{node.domain}.{node.op_type}" for node in all_nodes(model.graph) if node.domain not in domains})


def constants_of(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.HasField("t"):
                yield node.output[0], attribute.t
            elif attribute.name.startswith(("value_int", "value_float")):
                dtype = np.int64 if "int" in attribute.name else np.float32
                yield node.output[0], numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
