"""Taking Q/DQ pairs out of a model."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import Array
from trtlab.frontends.onnx.graph import all_nodes, forget_inner_types
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.pairs.finding import PairNodes
from trtlab.frontends.onnx.tidying import copy_of, prune, replace_nodes, unlist_weights

_FIRST_CLIP_WITH_INPUTS = 11


def activation_of(pair: PairNodes, output: str, opset: int) -> list[onnx.NodeProto]:
    """Nodes from the pair's source to `output`: the Relu or Clip that it stood for, or else an Identity."""
    name = f"{pair.name}/activation"
    if pair.bounds in ((None, None), (0, None)):
        return [helper.make_node("Identity" if pair.bounds[0] is None else "Relu", [pair.source], [output], name)]
    bounds = {side: float(bound) for side, bound in zip(("min", "max"), pair.bounds, strict=True) if bound is not None}
    if opset < _FIRST_CLIP_WITH_INPUTS:
        return [helper.make_node("Clip", [pair.source], [output], name, **bounds)]  # type: ignore[arg-type]
    constants = [
        helper.make_node("Constant", [], [own], own, value=numpy_helper.from_array(np.array(bound, pair.float_type)))
        for side, bound in bounds.items()
        for own in [f"{name}/{side}"]
    ]
    inputs = [f"{name}/{side}" if side in bounds else "" for side in ("min", "max")]
    return [*constants, helper.make_node("Clip", [pair.source, *inputs], [output], name)]


def nodes_without(
    model: onnx.ModelProto, pairs: Collection[PairNodes], feeds_weights: bool = True
) -> list[onnx.NodeProto]:
    """The graph's nodes, with every tensor under its name. With `feeds_weights`, the caller gives weights."""
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for pair in pairs:
        if pair.quantize:
            replaced[pair.name] = activation_of(pair, pair.quantize.output[0], opset_of(model))
        for node in pair.casts:
            replaced[node.name] = [helper.make_node("Identity", node.input, node.output, node.name)]
        for node in pair.dequantizers:
            passing = helper.make_node("Identity", node.input[:1], node.output, node.name)
            replaced[node.name] = [] if pair.is_weight and feeds_weights else [passing]
    return [new for node in model.graph.node for new in replaced.get(node.name, [node])]


def without(model: onnx.ModelProto, pairs: Collection[PairNodes], weights: Mapping[str, Array]) -> onnx.ModelProto:
    """A copy. `weights` has the float values of what the pairs of weights give."""
    copy = copy_of(model)
    unlist_weights(copy)
    replace_nodes(copy.graph, nodes_without(model, pairs))
    for pair in (pair for pair in pairs if pair.is_weight):
        values = (numpy_helper.from_array(weights[name].astype(pair.float_type), name) for name in pair.outputs)
        copy.graph.initializer.extend(values)
    names = {node.name for pair in pairs for node in (*pair.dequantizers, *pair.casts)} | {
        f"{pair.name}/activation" for pair in pairs
    }
    _skip_identities(copy.graph, names)
    forget_inner_types(copy.graph)
    prune(copy.graph)
    return copy


def _skip_identities(graph: onnx.GraphProto, names: set[str]) -> None:
    sources: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Identity" and node.name in names:
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    for node in all_nodes(graph):
        node.input[:] = [sources.get(name, name) for name in node.input]
