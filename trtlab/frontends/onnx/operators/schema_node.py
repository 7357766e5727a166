"""The one node that an ONNX operator's case is lowered to."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.defs import OpSchema

from trtlab.core.dtypes import FLOAT32, is_float
from trtlab.core.endings import InvalidCase, require
from trtlab.core.errors import first_line
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.frontends.onnx.operators.schema import (
    MAX_VARIADIC,
    TYPE_ATTRIBUTES,
    is_variadic,
    param_name,
    schema_at,
    type_code,
    type_of,
)


def add_node(name: str, on_the_node: tuple[str, ...], graph: Graph, config: Config) -> list[str]:
    """`on_the_node` names the parameters that are attributes or inputs in some opset. Returns the outputs."""
    schema = schema_at(name, graph.opset)
    attributes = schema.attributes
    in_this_opset = {param_name(key) for key in (*attributes, *(formal.name.lower() for formal in schema.inputs))}
    for key in on_the_node:
        require(config[key] is None or key in in_this_opset, f"{name} has no {key} at opset {graph.opset}")
    inputs = _inputs(schema, graph)
    outputs = _outputs(schema, graph, config)
    node = helper.make_node(name, inputs, outputs, name=name)
    for key, attribute in attributes.items():
        value = config.get(param_name(key))
        require(value is not None or not attribute.required, f"{name} needs the attribute {key}")
        if value is not None:
            node.attribute.append(_attribute(graph, key, value, type_of(attribute)))
    graph.nodes.append(node)
    return outputs


def _inputs(schema: OpSchema, graph: Graph) -> list[str]:
    """The node's inputs in the schema's order, with an empty name for an optional one that is left out."""
    formals = schema.inputs
    named = [formal.name for formal in formals if not is_variadic(formal)]
    variadic = [key for key in graph.dims if key not in named]
    require(
        not variadic or len(named) < len(formals),
        f"{schema.name} has no input {', '.join(variadic)} at opset {graph.opset}",
    )
    inputs = [key if key in graph.dims else "" for key in named] + variadic
    while inputs and not inputs[-1]:
        inputs.pop()
    require(len(inputs) >= schema.min_input, f"{schema.name} needs at least {schema.min_input} inputs")
    return inputs


def _outputs(schema: OpSchema, graph: Graph, config: Config) -> list[str]:
    asked_for = config.get("outputs") or config.get("num_outputs") or np.size(config.get("split") or [])
    count, most = int(asked_for or max(schema.min_output, 1)), min(schema.max_output, MAX_VARIADIC)
    require(schema.min_output <= count <= most, f"{schema.name} has from {schema.min_output} to {most} outputs")
    return ["y"] if count == 1 and "y" not in graph.dims else [f"y{index}" for index in range(count)]


def _attribute(graph: Graph, key: str, value: Any, attribute_type: int) -> AttributeProto:
    try:
        return helper.make_attribute(key, _attribute_value(graph, key, value, attribute_type), attr_type=attribute_type)
    except (TypeError, ValueError) as error:
        raise InvalidCase(f"{key}: {first_line(error)}") from None


def _attribute_value(graph: Graph, key: str, value: Any, attribute_type: int) -> Any:
    if key in TYPE_ATTRIBUTES:
        return type_code(value)
    if attribute_type == AttributeProto.TENSOR:
        array = np.atleast_1d(value)
        float_type = graph.dtype if is_float(graph.dtype) else FLOAT32
        return numpy_helper.from_array(array.astype(float_type) if is_float(array.dtype) else array)
    if attribute_type == AttributeProto.GRAPH:
        return onnx.parser.parse_graph(value)
    # What is an input in newer opsets arrives in any numeric form.
    if attribute_type == AttributeProto.FLOATS:
        return [float(item) for item in np.atleast_1d(value)]
    if attribute_type == AttributeProto.FLOAT:
        return float(np.asarray(value).item())
    return value
