"""Taking nodes out of a model, so that what lies before and after them can still be built and checked."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import Array, Feed
from trtlab.core.model import CORNERS, ModelParts, Seen, Survey, corner_places
from trtlab.core.program import Input, ModelRules, NoReference, Program, Reference
from trtlab.frontends.onnx.graph import IR_VERSION, dims_of, runtime_inputs, sources_of
from trtlab.frontends.onnx.model import drop_repeated_outputs, forget_shapes
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.tidying import copy_of, prune, replace_nodes


def cut(model: onnx.ModelProto, nodes: Collection[str], survey: Survey) -> onnx.ModelProto:
    """A copy for the parser. What the nodes gave becomes inputs or constants, and what they read becomes outputs.

    A node goes too if it reads a value of which the survey knows no shape.
    """
    model = copy_of(model)
    graph = model.graph
    model.ir_version = min(max(model.ir_version, 4), IR_VERSION)
    data = node_graph(graph).data
    symbols = {
        sizes: value.type.tensor_type.shape.dim[axis].dim_param
        for value in runtime_inputs(graph)
        for axis, sizes in enumerate(zip(*survey.tensors[value.name].shapes.values(), strict=True))
    }
    kept, lost, loose = [], set[str](), dict[str, None]()
    for node in graph.node:
        if node.name not in nodes and lost.isdisjoint(sources_of(node)):
            kept.append(node)
            continue
        loose |= dict.fromkeys(sources_of(node))
        for name in filter(None, node.output):
            seen = survey.tensors.get(name)
            if seen is None or seen.dims is None:
                lost.add(name)
            elif name not in data and seen.values and seen.is_steady:
                graph.initializer.append(numpy_helper.from_array(next(iter(seen.values.values())), name))
            else:
                code = helper.np_dtype_to_tensor_dtype(seen.dtype)
                # The builder knew which sizes are equal, and some of its passes fail without that.
                graph.input.append(helper.make_tensor_value_info(name, code, seen.named_dims(symbols)))
    if len(kept) < len(graph.node):
        replace_nodes(graph, kept)
        _end_at(graph, [name for name in loose if name in data and name in survey.tensors], survey)
    forget_shapes(graph)
    drop_repeated_outputs(graph)
    return model


def _end_at(graph: onnx.GraphProto, tensors: list[str], survey: Survey) -> None:
    """Keep the outputs that are still computed, add these, and drop all that is then unused."""
    computed = {name for node in graph.node for name in node.output}
    outputs = [value for value in graph.output if value.name in computed]
    # The parser keeps uint8 weights as int32, and refuses that only in an output.
    for name in (name for name in tensors if name in computed and survey.tensors[name].dtype != np.uint8):
        code = helper.np_dtype_to_tensor_dtype(survey.tensors[name].dtype)
        outputs.append(helper.make_tensor_value_info(name, code, None))
    held = onnx.GraphProto(output=outputs)
    del graph.output[:]
    graph.output.extend(held.output)
    prune(graph)
    read = {name for node in graph.node for name in sources_of(node)}
    for position in reversed(range(len(graph.input))):
        if graph.input[position].name not in read:
            del graph.input[position]


def served_program(model: onnx.ModelProto, parts: ModelParts) -> Program:
    """With the whole profile or, where that can't hold for a broken or cut model, with one point's shapes."""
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
    return Program(model, declared, [], feeds, _Unjudged(), profile, model_rules=ModelRules())


def _grows(seen: Seen, places: list[int]) -> bool:
    shapes = [seen.shapes[place] for place in places if place in seen.shapes]
    return len(shapes) == len(places) and all(list(sizes) == sorted(sizes) for sizes in zip(*shapes, strict=True))


def _like(seen: Seen, place: int) -> Array:
    """The builder needs values only where they may be a shape."""
    place = place if place in seen.shapes else min(seen.shapes)
    return seen.values.get(place, np.broadcast_to(np.zeros((), seen.dtype), seen.shapes[place]))


class _Unjudged(Reference):
    def run(self, feed: Feed) -> list[Array]:
        raise NoReference("a whole model is judged as it is traced")
