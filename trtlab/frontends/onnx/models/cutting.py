"""Taking nodes out of a model, so that what lies before and after them can still be built and checked."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir

from trtlab.core.dtypes import Array
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import CORNERS, ModelParts, Seen, Survey, corner_places
from trtlab.core.program import Input, ModelRules, Program, Unjudged
from trtlab.frontends.onnx.graph import IR_VERSION, dims_of, runtime_inputs
from trtlab.frontends.onnx.model import drop_repeated_outputs, forget_shapes
from trtlab.frontends.onnx.tidying import copy_of


def cut(model: onnx.ModelProto, graph: NodeGraph, nodes: Collection[str], survey: Survey) -> onnx.ModelProto | None:
    """A copy for the parser. What the nodes gave becomes inputs or constants, and what they read becomes outputs.

    A node goes too if it reads a value of which the survey knows no shape. None if nothing is left to compute.
    """
    gone, lost = [], set[str]()
    for node in graph.nodes:
        if node.name in nodes or lost.intersection(node.sources):
            gone.append(node)
            lost.update(
                name for name in node.outputs if name not in survey.tensors or survey.tensors[name].dims is None
            )
    copy = _without(model, graph, gone, lost, survey) if gone else copy_of(model)
    if copy is not None:
        copy.ir_version = min(max(copy.ir_version, 4), IR_VERSION)
        forget_shapes(copy.graph)
        drop_repeated_outputs(copy.graph)
    return copy


def _without(
    proto: onnx.ModelProto, graph: NodeGraph, gone: list[Node], lost: set[str], survey: Survey
) -> onnx.ModelProto | None:
    model = ir.from_proto(proto)
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    given = [name for node in gone for name in node.outputs]
    computed = graph.producers.keys() - set(given)
    # The parser keeps uint8 weights as int32, and refuses that only in an output.
    loose = [
        name
        for node in gone
        for name in node.sources
        if name in graph.data and name in survey.tensors and survey.tensors[name].dtype != np.uint8
    ]
    outputs = [name for name in dict.fromkeys([*graph.outputs, *loose]) if name in computed]
    if not outputs:
        return None
    for name in set(outputs).difference(graph.outputs):
        values[name].dtype = ir.DataType.from_numpy(survey.tensors[name].dtype)
    # The builder knew which sizes are equal, and some of its passes fail without that.
    symbols = {
        sizes: value.type.tensor_type.shape.dim[axis].dim_param
        for value in runtime_inputs(proto.graph)
        for axis, sizes in enumerate(zip(*survey.tensors[value.name].shapes.values(), strict=True))
    }
    inputs = [values[name] for name in graph.inputs]
    for name in (name for name in given if name not in lost):
        seen = survey.tensors[name]
        stand_in = ir.val(name, ir.DataType.from_numpy(seen.dtype), seen.named_dims(symbols))
        values[name].replace_all_uses_with(stand_in, replace_graph_outputs=True)
        if name not in graph.data and seen.values and seen.is_steady:
            stand_in.const_value = ir.tensor(next(iter(seen.values.values())), name=name)
            model.graph.register_initializer(stand_in)
        else:
            model.graph.inputs.append(stand_in)
            inputs.append(stand_in)
    model.graph = ir.convenience.extract(model.graph, inputs, [values[name] for name in outputs])
    for unread in [value for value in model.graph.inputs if not value.uses()]:
        model.graph.inputs.remove(unread)
    return ir.to_proto(model)


def served_program(model: onnx.ModelProto, parts: ModelParts) -> Program:
    """The program with the whole profile. A broken or cut model that can't hold it gets one point's shapes."""
    inputs = {value.name: parts.survey.tensors[value.name] for value in runtime_inputs(model.graph)}
    corners = corner_places(parts.points)
    places = [corners[corner] for corner in CORNERS]
    if not set(places) <= set(parts.usable) or not all(_grows(seen, places) for seen in inputs.values()):
        places = [parts.survey.best] * len(CORNERS)
    low, best, high = ({name: _like(seen, place) for name, seen in inputs.items()} for place in places)
    profile = {name: (low[name].shape, best[name].shape, high[name].shape) for name in best}
    declared = [
        Input(value.name, best[value.name].dtype, dims_of(value) or ()) for value in runtime_inputs(model.graph)
    ]
    feeds = {"opt": best, "min": low, "max": high}
    return Program(model, declared, [], feeds, Unjudged(), profile, model_rules=ModelRules())


def _grows(seen: Seen, places: list[int]) -> bool:
    shapes = [seen.shapes[place] for place in places if place in seen.shapes]
    return len(shapes) == len(places) and all(list(sizes) == sorted(sizes) for sizes in zip(*shapes, strict=True))


def _like(seen: Seen, place: int) -> Array:
    """The builder needs values only where they may be a shape."""
    place = place if place in seen.shapes else min(seen.shapes)
    return seen.values.get(place, np.broadcast_to(np.zeros((), seen.dtype), seen.shapes[place]))
