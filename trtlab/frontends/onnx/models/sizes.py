"""Findings on the sizes at which a model was tried."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from trtlab.core.endings import InvalidCase
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import ModelParts, Point, Survey
from trtlab.core.program import NoReference
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.models.flow import WINDOWED, node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner, Value

_INDEXING = frozenset({"CumSum", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
# Frameworks give these their inputs in other orders than ONNX does.
_EASILY_MISORDERED = frozenset({"Conv", "ConvTranspose", "DeformConv", "RoiAlign"})
_TAKE_LENGTHS = frozenset({"GRU", "LSTM", "RNN", "ReverseSequence"})


def failures_to_run(graph: NodeGraph, parts: ModelParts, order_of: Callable[[str], Fact | None]) -> Iterator[Finding]:
    """The nodes at which the model itself is wrong for the inputs of a point. `order_of` is `input_order`."""
    survey = parts.survey
    hopeless = set.intersection(*(set(survey.objections(place)) for place in range(len(parts.points))))
    orders = {name: order_of(name) for name in hopeless}
    for place, point in enumerate(parts.points):
        for name, error in survey.objections(place).items():
            if order := orders.get(name):
                yield Finding(FindingKind.MALFORMED, name, (order,), remedies=(fact("reorder_inputs"),))
            elif not point.is_variation:
                kind, code, remedy = _kind_of_failure(graph, survey, point, graph.named[name], name in hopeless)
                facts = (*filter(None, [point.size_rule]), fact(code, point=str(point)), quoted(error))
                yield Finding(kind, name, facts, remedies=(fact(remedy),) if remedy else ())


def _kind_of_failure(
    graph: NodeGraph, survey: Survey, point: Point, node: Node, is_hopeless: bool
) -> tuple[FindingKind, str, str]:
    """The kind of finding, with the codes of its fact and of any remedy."""
    if point.is_between:
        return FindingKind.SIZES, "cannot_run_between", ""
    if node.name in _steered_by_chance(graph, point):
        return FindingKind.UNCHECKED, "cannot_run_drawn", ""
    is_baked = _has_a_size_baked_in(graph, node, survey)
    if point.is_assumed and not is_baked:
        return FindingKind.UNCHECKED, "cannot_run_assumed", "give_sizes"
    return FindingKind.SHAPE, "cannot_run", "check_shapes" if is_hopeless and not (is_baked and point.sizes) else ""


def input_order(model: onnx.ModelProto, survey: Survey, name: str) -> Fact | None:
    """For a node that runs at no point: another order of its inputs in which it does, on arrays of their shapes."""
    node = next(node for node in model.graph.node if node.name == name)
    if node.domain or node.op_type not in _EASILY_MISORDERED or not onnx.defs.has(node.op_type, opset_of(model)):
        return None
    known = {
        tensor.name: (tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type))
        for tensor in model.graph.initializer
    }
    known |= {tensor: (seen.shapes[0], seen.dtype) for tensor, seen in survey.tensors.items() if 0 in seen.shapes}
    inputs = list(filter(None, node.input))
    if not known.keys() >= set(inputs):
        return None
    arrays: dict[str, Value] = {tensor: np.ones(*known[tensor]) for tensor in inputs}
    runner, schema = NodeRunner(model, is_widened=True), onnx.defs.get_schema(node.op_type, opset_of(model))
    for rest in itertools.permutations(inputs[1:]):
        reordered = onnx.NodeProto(
            op_type=node.op_type, input=[inputs[0], *rest], output=node.output, attribute=node.attribute
        )
        with suppress(InvalidCase, NoReference):
            runner.run(reordered, arrays)
            roles = [formal.name for formal in schema.inputs[: len(inputs)]]
            return fact("misordered", op=node.op_type, inputs=list(reordered.input), roles=roles)
    return None


def _steered_by_chance(graph: NodeGraph, point: Point) -> set[str]:
    """The nodes whose indices, lengths or sizes follow from values that were drawn, or cut to size."""
    data = graph.data_of(point.invented)
    sized = [name for node in graph.nodes if node.sizing & data for name in node.outputs]
    indexing = {
        node.name
        for node in graph.nodes
        if (node.op in _INDEXING and data.intersection(node.inputs[1:2]))
        or (node.op in _TAKE_LENGTHS and data.intersection(node.inputs[4:5] or node.inputs[1:2]))
    }
    return indexing | {node.name for node in graph.giving(graph.downstream(sized))}


def _has_a_size_baked_in(graph: NodeGraph, node: Node, survey: Survey) -> bool:
    """Whether a node takes only one size, as opposed to a least size or sizes that suit each other."""
    constants = [name for name in node.inputs if name and name not in graph.data]
    is_fixed = any(name not in survey.tensors or survey.tensors[name].is_steady for name in constants)
    has_a_fixed_shape = any(
        seen.dims and None not in seen.dims for seen in map(survey.tensors.get, node.inputs) if seen
    )
    return node.op not in WINDOWED and (is_fixed or has_a_fixed_shape)


def undeclared_shapes(graph: onnx.GraphProto, survey: Survey, points: list[Point]) -> Iterator[Finding]:
    """Outputs that follow an input's dimension, as they are declared to, at only some of its sizes."""
    for output in (output for output in graph.output if output.name in survey.tensors):
        shapes, declared = survey.tensors[output.name].shapes, output.type.tensor_type.shape.dim
        for axis, symbol in enumerate(dim.dim_param for dim in declared):
            places = [place for place, shape in shapes.items() if len(shape) == len(declared)]
            pairs = {(points[at].sizes[symbol], shapes[at][axis]) for at in places if symbol in points[at].sizes}
            if (wrong := {pair for pair in pairs if pair[0] != pair[1]}) and wrong != pairs:
                wanted, got = max(wrong)
                # Exporters also give an input's name to a size that merely grows with it.
                is_baked = len({size for _, size in pairs}) == 1
                sizes = fact(
                    "undeclared_size", axis=axis, output=output.name, symbol=symbol, actual=got, expected=wanted
                )
                yield Finding(
                    FindingKind.SHAPE if is_baked else FindingKind.SIZES, _sizer(graph, output.name), (sizes,)
                )


def _sizer(proto: onnx.GraphProto, output: str) -> str | None:
    """The last node on the way whose settings decide its size."""
    graph = node_graph(proto)
    return next((node.name for node in reversed(graph.giving(graph.upstream([output]))) if node.sizing), None)
