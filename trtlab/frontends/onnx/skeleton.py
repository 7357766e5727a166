"""The types and shapes of a model's values, found without copying its weights."""

import math

import onnx
from onnx import helper

from trtlab.frontends.onnx.graph import (
    IR_VERSION,
    all_graphs,
    constants_of,
    dims_of,
    forget_inner_types,
    overridable_weights,
    runtime_inputs,
)
from trtlab.frontends.onnx.inference import with_explicit_defaults

_LONGEST_SETTING = 1024  # inference reads the values of shapes and axes


def is_a_setting(tensor: onnx.TensorProto) -> bool:
    """Whether a weight is small enough that shapes may follow from its values."""
    return math.prod(tensor.dims) <= _LONGEST_SETTING


def inferred_skeleton(model: onnx.ModelProto) -> onnx.GraphProto:
    """The graph with large weights as inputs, and with what ONNX infers in place of what the file says."""
    graph = model.graph
    defaults = overridable_weights(model)
    small = [tensor for tensor in graph.initializer if is_a_setting(tensor) and tensor.name not in defaults]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    inputs = runtime_inputs(graph)
    inputs += [helper.make_tensor_value_info(name, tensor.data_type, tensor.dims) for name, tensor in weights.items()]
    skeleton = helper.make_model(
        helper.make_graph(graph.node, "skeleton", inputs, [], small, value_info=graph.value_info),
        opset_imports=model.opset_import,
        ir_version=IR_VERSION,
        functions=model.functions,
    )
    for scope in all_graphs(skeleton.graph):
        forget_inner_types(scope)
    # Within a branch, inference sees the types of outer values but not their content.
    settings = {name: tensor for name, tensor in constants_of(skeleton.graph) if is_a_setting(tensor)}
    for body in list(all_graphs(skeleton.graph))[1:]:
        for name in {name for node in body.node for name in node.input} & settings.keys():
            body.initializer.append(settings[name])
            body.initializer[-1].name = name
    return onnx.shape_inference.infer_shapes(with_explicit_defaults(skeleton), data_prop=True).graph


def declared_values(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """The types and shapes that one graph declares, by name."""
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer
    ]
    values = (*weights, *graph.output, *graph.input, *graph.value_info)
    return {value.name: value for value in values if value.type.WhichOneof("value")}


def unequal_ranks(node: onnx.NodeProto) -> list[int]:
    """For an If of an inferred graph, the ranks of the first output on which its branches differ."""
    branches = [attribute.g for attribute in node.attribute if attribute.HasField("g")] if node.op_type == "If" else []
    for outputs in zip(*(branch.output for branch in branches), strict=False):
        ranks = {len(dims) for value in outputs if (dims := dims_of(value)) is not None}
        if len(ranks) > 1:
            return sorted(ranks)
    return []
