"""The types and shapes of a model's values, found without copying its weights."""

import math

import onnx
from onnx import helper

from trtlab.frontends.onnx.graph import IR_VERSION, all_graphs, runtime_inputs
from trtlab.frontends.onnx.inference import with_explicit_defaults

_LONGEST_SETTING = 1024  # inference reads the values of shapes and axes


def inferred_skeleton(model: onnx.ModelProto) -> onnx.GraphProto:
    """The graph with large weights as inputs, and with what ONNX infers in place of what the file says."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _LONGEST_SETTING]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    inputs = runtime_inputs(graph)
    inputs += [helper.make_tensor_value_info(name, tensor.data_type, tensor.dims) for name, tensor in weights.items()]
    skeleton = helper.make_model(
        helper.make_graph(graph.node, "skeleton", inputs, [], small),
        opset_imports=model.opset_import,
        ir_version=IR_VERSION,
    )
    for scope in all_graphs(skeleton.graph):
        del scope.value_info[:]
    return onnx.shape_inference.infer_shapes(with_explicit_defaults(skeleton), data_prop=True).graph


def declared_values(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """The types and shapes that one graph declares, by name."""
    weights = [
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in graph.initializer
    ]
    values = (*weights, *graph.output, *graph.input, *graph.value_info)
    return {value.name: value for value in values if value.type.WhichOneof("value")}
