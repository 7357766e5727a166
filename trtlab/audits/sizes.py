"""Findings on the sizes at which a model was tried."""

from collections.abc import Iterator

import onnx

from trtlab.core.audit import Finding, FindingKind
from trtlab.models.flow import WINDOWED, data_of, downstream, runtime_data, sizing_inputs, upstream
from trtlab.models.points import Point
from trtlab.models.survey import Survey

_INDEXING = frozenset({"CumSum", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"})
_TAKE_LENGTHS = frozenset({"GRU", "LSTM", "RNN", "ReverseSequence"})


def failures_to_run(graph: onnx.GraphProto, survey: Survey, points: list[Point]) -> Iterator[Finding]:
    """The nodes at which the model itself is wrong for the inputs of a point."""
    nodes = {node.name: node for node in graph.node}
    for place, point in enumerate(points):
        for name, error in survey.objections(place).items():
            if point.is_between:
                yield Finding(FindingKind.SIZES, name, f"the model can't run at {point}, within the profile: {error}")
            elif name in _steered_by_chance(graph, point):
                yield Finding(
                    FindingKind.UNCHECKED, name, f"it can't run at {point}, on values that are not yours: {error}"
                )
            elif point.is_assumed and not _has_a_size_baked_in(graph, nodes[name], survey):
                advice = "These sizes were assumed. Give sizes that suit each other in dims, or real inputs."
                yield Finding(FindingKind.UNCHECKED, name, f"it can't run at {point}: {error}", advice=advice)
            else:
                yield Finding(FindingKind.SHAPE, name, f"the model can't run at {point}: {error}")


def _steered_by_chance(graph: onnx.GraphProto, point: Point) -> set[str]:
    """The nodes whose indices, lengths or sizes follow from values that were drawn, or cut to size."""
    data = data_of(graph, point.invented)
    sized = [name for node in graph.node if sizing_inputs(node) & data for name in node.output]
    reached = downstream(graph, sized)
    indexing = {
        node.name
        for node in graph.node
        if (node.op_type in _INDEXING and data.intersection(node.input[1:2]))
        or (node.op_type in _TAKE_LENGTHS and data.intersection(node.input[4:5] or node.input[1:2]))
    }
    return indexing | {node.name for node in graph.node if reached.intersection(node.output)}


def _has_a_size_baked_in(graph: onnx.GraphProto, node: onnx.NodeProto, survey: Survey) -> bool:
    """As opposed to needing a least size, or inputs whose sizes suit each other."""
    data = runtime_data(graph)
    constants = [name for name in node.input if name and name not in data]
    is_fixed = any(name not in survey.tensors or survey.tensors[name].is_steady for name in constants)
    has_a_fixed_shape = any(seen.dims and None not in seen.dims for seen in map(survey.tensors.get, node.input) if seen)
    return node.op_type not in WINDOWED and (is_fixed or has_a_fixed_shape)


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
                message = f"axis {axis} of the output {output.name} is declared as {symbol}, but is {got} at {wanted}"
                yield Finding(FindingKind.SHAPE if is_baked else FindingKind.SIZES, _sizer(graph, output.name), message)


def _sizer(graph: onnx.GraphProto, output: str) -> str | None:
    """The last node on the way whose settings decide its size."""
    before = upstream(graph, [output])
    return next((node.name for node in graph.node[::-1] if sizing_inputs(node) and before & {*node.output}), None)
