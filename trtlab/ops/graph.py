"""A small builder for the ONNX graphs that ops are lowered to."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.dtypes import INT64, DType
from trtlab.errors import require

Dims = tuple[int | None, ...]
"""A shape in which None is a dynamic size."""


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
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def custom_ops(model: onnx.ModelProto) -> list[str]:
    """The operators of a model that are neither ONNX's nor its own functions."""
    own = {"", "ai.onnx", *(function.domain for function in model.functions)}
    nodes = (node for graph in all_graphs(model.graph) for node in graph.node)
    return sorted({f"{node.domain}.{node.op_type}" for node in nodes if node.domain not in own})
