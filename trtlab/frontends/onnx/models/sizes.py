"""Findings on the sizes at which a model was tried."""

from collections.abc import Iterator

import onnx

from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import Point, Survey
from trtlab.frontends.onnx.models.flow import WINDOWED, node_graph

_INDEXING = frozenset({"CumSum", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
_TAKE_LENGTHS = frozenset({"GRU", "LSTM", "RNN", "ReverseSequence"})


def failures_to_run(graph: NodeGraph, survey: Survey, points: list[Point]) -> Iterator[Finding]:
    """The nodes at which the model itself is wrong for the inputs of a point."""
    for place, point in enumerate(points):
        for name, error in survey.objections(place).items():
            remedies: Facts = ()
            if point.is_between:
                kind, code = FindingKind.SIZES, "cannot_run_between"
            elif name in _steered_by_chance(graph, point):
                kind, code = FindingKind.UNCHECKED, "cannot_run_drawn"
            elif point.is_assumed and not _has_a_size_baked_in(graph, graph.named[name], survey):
                kind, code, remedies = FindingKind.UNCHECKED, "cannot_run_assumed", (fact("give_sizes"),)
            else:
                kind, code = FindingKind.SHAPE, "cannot_run"
            yield Finding(kind, name, (fact(code, point=str(point)), quoted(error)), remedies=remedies)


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
