"""Taking nodes out of a model, so that what lies before and after them can still be built and checked."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import Array, Feed
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.model import CORNERS, ModelParts, Seen, SizeRanges, Survey, corner_places
from trtlab.core.program import Input, ModelRules, Program, Unjudged
from trtlab.frontends.onnx.graph import IR_VERSION, dims_of, runtime_inputs
from trtlab.frontends.onnx.model import drop_repeated_outputs, forget_shapes
from trtlab.frontends.onnx.tidying import copy_of


def cut(model: onnx.ModelProto, graph: NodeGraph, nodes: Collection[str], survey: Survey) -> onnx.ModelProto | None:
    """A copy for the parser. What the nodes gave becomes inputs or constants, and what they read becomes outputs.

    A node goes too if it reads a value of which the survey knows no shape. None if nothing is left to compute.
    """
    kept = _computable([node for node in graph.nodes if node.name not in nodes], graph, survey)
    if len(kept) == len(graph.nodes):
        return _for_the_parser(copy_of(model))
    held, given = set(kept), {name for node in kept for name in node.outputs}
    # The parser keeps uint8 weights as int32, and refuses that only in an output.
    loose = [
        name
        for node in graph.nodes
        if node not in held
        for name in node.sources
        if name in graph.data and name in survey.tensors and survey.tensors[name].dtype != np.uint8
    ]
    outputs = [name for name in dict.fromkeys([*graph.outputs, *loose]) if name in given]
    return _assembled(model, graph, kept, outputs, survey)


def part(model: onnx.ModelProto, graph: NodeGraph, nodes: Sequence[Node], survey: Survey) -> onnx.ModelProto | None:
    """Some nodes with their constants, which give what none of them reads. They may read other tensors than before."""
    producers = (graph.producers.get(name) for node in nodes for name in node.sources)
    constants = {node: None for node in producers if node and node.role is Role.CONSTANT}
    kept = _computable([*constants, *nodes], graph, survey)
    read = {name for node in kept for name in node.sources}
    outputs = [name for node in kept for name in node.outputs if name not in read and name in survey.tensors]
    return _assembled(model, graph, kept, outputs, survey)


def _computable(nodes: list[Node], graph: NodeGraph, survey: Survey) -> list[Node]:
    """Without those that read what another node would give, and of which the survey knows no shape."""
    kept, given = [], set[str]()
    for node in nodes:
        outer = (name for name in node.sources if name not in given and name in graph.producers)
        if all(name in survey.tensors and survey.tensors[name].dims is not None for name in outer):
            kept.append(node)
            given.update(node.outputs)
    return kept


def _for_the_parser(model: onnx.ModelProto) -> onnx.ModelProto:
    model.ir_version = min(max(model.ir_version, 4), IR_VERSION)
    forget_shapes(model.graph)
    drop_repeated_outputs(model.graph)
    return model


def protos_of(model: onnx.ModelProto, graph: NodeGraph, nodes: Iterable[Node]) -> Iterator[onnx.NodeProto]:
    """The model's own nodes, but reading what these do."""
    for node in nodes:
        original = graph.named[node.name]
        proto = model.graph.node[graph.depths[original]]
        if node.inputs != original.inputs:
            proto = copy.deepcopy(proto)
            proto.input[:] = node.inputs
        yield proto


def _assembled(
    proto: onnx.ModelProto, graph: NodeGraph, nodes: list[Node], outputs: list[str], survey: Survey
) -> onnx.ModelProto | None:
    """It copies only what is needed, as a search cuts a few nodes out of a large model many times."""
    if not outputs:
        return None
    kept = NodeGraph(nodes, [], outputs)
    needed = kept.upstream(outputs)
    model = onnx.ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions)
    own, whole = model.graph, proto.graph
    own.name = whole.name
    own.node.extend(protos_of(proto, graph, kept.giving(needed)))
    own.initializer.extend(tensor for tensor in whole.initializer if tensor.name in needed)
    own.sparse_initializer.extend(sparse for sparse in whole.sparse_initializer if sparse.values.name in needed)
    own.input.extend(value for value in runtime_inputs(whole) if value.name in needed)
    stated = {value.name: value for value in whole.output}
    own.output.extend(stated.get(name) or declared(name, survey.tensors[name], None) for name in outputs)
    symbols = input_symbols(whole, survey)
    for name in (name for name in graph.producers if name in needed and name not in kept.producers):
        seen = survey.tensors[name]
        if name not in graph.data and seen.values and seen.is_steady:
            own.initializer.append(numpy_helper.from_array(next(iter(seen.values.values())), name))
        else:
            own.input.append(declared(name, seen, seen.named_dims(symbols)))
    return _for_the_parser(model)


def input_symbols(graph: onnx.GraphProto, survey: Survey) -> dict[tuple[int, ...], str]:
    """The name of each symbolic dimension, by its sizes. Some builder passes fail unless equal ones share it."""
    return {
        sizes: value.type.tensor_type.shape.dim[axis].dim_param
        for value in runtime_inputs(graph)
        if dims_of(value)
        for axis, sizes in enumerate(zip(*survey.tensors[value.name].shapes.values(), strict=True))
    }


def dims_in_profile(
    graph: onnx.GraphProto, feed: Feed, parts: ModelParts | None
) -> tuple[dict[str, list[int | str]], SizeRanges]:
    """The dims of some tensors as inputs, and the ranges of those that vary over the profile of `parts`.

    A size that no input of the model has is called size1, size2 and so on.
    """
    dims: dict[str, list[int | str]] = {name: list(array.shape) for name, array in feed.items()}
    if parts is None:
        return dims, {}
    symbols, ranges, opt = input_symbols(graph, parts.survey), {}, corner_places(parts.points)["opt"]
    taken = set(symbols.values())
    for name in feed:
        seen = parts.survey.tensors[name]
        for axis, sizes in enumerate(zip(*seen.shapes.values(), strict=True) if seen.dims else ()):
            if len(set(sizes)) > 1:
                if not symbols.get(sizes):
                    symbols[sizes] = next(f"size{number}" for number in count(1) if f"size{number}" not in taken)
                    taken.add(symbols[sizes])
                dims[name][axis] = symbols[sizes]
                ranges[symbols[sizes]] = [min(sizes), seen.shapes.get(opt, feed[name].shape)[axis], max(sizes)]
    return dims, ranges


def declared(name: str, seen: Seen, dims: list[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(seen.dtype), dims)


def served_program(model: onnx.ModelProto, parts: ModelParts) -> Program:
    """The program with the whole profile. A broken or cut model that can't hold it gets one point's shapes."""
    inputs = {value.name: parts.survey.tensors[value.name] for value in runtime_inputs(model.graph)}
    corners = corner_places(parts.points)
    places = [corners[corner] for corner in CORNERS]
    if not set(places) <= set(parts.usable) or not all(_grows(seen, places) for seen in inputs.values()):
        places = [parts.survey.best] * len(CORNERS)
    low, best, high = ({name: _like(seen, place) for name, seen in inputs.items()} for place in places)
    profile = {name: (low[name].shape, best[name].shape, high[name].shape) for name in best}
    described = [
        Input(value.name, best[value.name].dtype, dims_of(value) or ()) for value in runtime_inputs(model.graph)
    ]
    feeds = {"opt": best, "min": low, "max": high}
    return Program(model, described, [], feeds, Unjudged(), profile, model_rules=ModelRules())


def _grows(seen: Seen, places: list[int]) -> bool:
    shapes = [seen.shapes[place] for place in places if place in seen.shapes]
    return len(shapes) == len(places) and all(list(sizes) == sorted(sizes) for sizes in zip(*shapes, strict=True))


def _like(seen: Seen, place: int) -> Array:
    """The builder needs values only where they may be a shape."""
    place = place if place in seen.shapes else min(seen.shapes)
    return seen.values.get(place, np.broadcast_to(np.zeros((), seen.dtype), seen.shapes[place]))
