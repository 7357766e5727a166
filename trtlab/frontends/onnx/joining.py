"""Many ONNX programs side by side in one definition. The parser fills only an empty one, so the graphs are joined."""

from typing import Any

import onnx

from trtlab.core.network import Joinable, Parts
from trtlab.frontends.onnx.weights import mapped_weights
from trtlab.trt.edition import TensorRT


def joinable(model: onnx.ModelProto) -> Joinable | None:
    if model.functions or mapped_weights(model):  # two models may give one name to different functions
        return None
    opsets = tuple((opset.domain, opset.version) for opset in model.opset_import)
    return Joinable(_join, (model.ir_version, opsets), model)


def _with_prefix(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """The names of dimensions too, since TensorRT holds those of one name to be equal."""
    graph = onnx.compose.add_prefix_graph(graph, prefix)
    for value in (*graph.input, *graph.value_info, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    return graph


def _join(tensorrt: TensorRT, parts: Parts) -> Any:
    models = {prefix: model for prefix, (model, _) in parts.items()}
    first = next(iter(models.values()))
    joined = onnx.ModelProto(ir_version=first.ir_version, opset_import=first.opset_import)
    for prefix, model in models.items():
        joined.graph.MergeFrom(_with_prefix(model.graph, prefix))
    definition = tensorrt.new_network()
    parser = tensorrt.trt.OnnxParser(definition, tensorrt.logger)
    return definition if parser.parse(joined.SerializeToString()) else None
