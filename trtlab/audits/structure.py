"""What an audit can tell from the graph and from the reference's run of it."""

from collections.abc import Iterator

import onnx
from onnx import TensorProto

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import attributes_of, bodies, sources_of
from trtlab.frontends.onnx.twin import HALVES
from trtlab.judge.drift import MAX_ERRORS
from trtlab.models.flow import MOVES, data_of, downstream, sizing_inputs, upstream
from trtlab.models.points import Point
from trtlab.models.survey import Survey

_INDEXING = frozenset({"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "CumSum"})
_PRECISIONS = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def failures_to_run(graph: onnx.GraphProto, survey: Survey, points: list[Point]) -> Iterator[Finding]:
    """The nodes at which the model itself is wrong for the inputs of a point."""
    for place, point in enumerate(points):
        for node, error in survey.objections(place).items():
            if node in _steered_by_chance(graph, point):
                message = f"it can't run at {point}, on values that are not yours: {error}"
                yield Finding(FindingKind.UNCHECKED, node, message)
            else:
                yield Finding(FindingKind.SHAPE, node, f"the model can't run at {point}: {error}")


def _steered_by_chance(graph: onnx.GraphProto, point: Point) -> set[str]:
    """The nodes whose indices or sizes follow from values that were drawn, or cut to size."""
    data = data_of(graph, point.drawn if point.name else point.feed)
    sized = [name for node in graph.node if sizing_inputs(node) & data for name in node.output]
    reached = downstream(graph, sized, lambda node: True)
    indexing = {node.name for node in graph.node if node.op_type in _INDEXING and data.intersection(node.input[1:2])}
    return indexing | {node.name for node in graph.node if reached.intersection(node.output)}


def round_trips(graph: onnx.GraphProto, survey: Survey) -> Iterator[Finding]:
    """Casts to 16 bits whose result is only moved about before it is cast back."""
    outputs = {value.name for value in graph.output}
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in sources_of(node):
            readers.setdefault(name, []).append(node)

    def casts_back(name: str) -> list[str] | None:
        """None where something computes on the tensor."""
        found, pending = [], [name]
        while pending:
            if (name := pending.pop()) in outputs:
                return None
            for reader in readers.get(name, ()):
                if reader.op_type == "Cast" and attributes_of(reader).get("to") == TensorProto.FLOAT:
                    found.append(reader.name)
                elif reader.op_type in MOVES - {"Concat"}:
                    pending += reader.output
                elif reader.op_type != "Shape":
                    return None
        return found

    for node in graph.node:
        if node.op_type == "Cast" and (to := attributes_of(node).get("to")) in HALVES:
            source = survey.tensors.get(node.input[0])
            if source and source.dtype == FLOAT32 and (back := casts_back(node.output[0])):
                message = f"it rounds fp32 to {_PRECISIONS[to]}, and {back[0]} casts that back unused"
                yield Finding(FindingKind.ROUND_TRIP, node.name, message)


def limit_of(graph: onnx.GraphProto, survey: Survey, output: str, has_tf32: bool) -> float:
    """The error that an output may have, by the coarsest type on the way to it."""
    before = upstream(graph, [output], lambda node: True)
    nodes = [node for node in graph.node if before.intersection(node.output)]
    inner = [body for node in nodes for body in bodies(node)]
    nodes += [node for body in inner for node in body.node]
    weights = [tensor for scope in (graph, *inner) for tensor in scope.initializer if tensor.name in before]
    codes = {tensor.data_type for tensor in weights} | {
        attributes_of(n).get("to") for n in nodes if n.op_type == "Cast"
    }
    dtypes = {survey.tensors[name].dtype for name in before & survey.tensors.keys()}
    ops = {node.op_type for node in nodes}
    applies = {
        "fp32": True,
        "tf32": has_tf32 and not ops.isdisjoint(PRODUCT_OPS),
        "fp16": FLOAT16 in dtypes or TensorProto.FLOAT16 in codes,
        "bf16": BFLOAT16 in dtypes or TensorProto.BFLOAT16 in codes,
        "int8": not ops.isdisjoint({"QuantizeLinear", "DynamicQuantizeLinear"}),
    }
    return max(MAX_ERRORS[precision] for precision, holds in applies.items() if holds)
