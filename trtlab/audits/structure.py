"""What an audit can tell from the graph and from the reference's run of it."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import TensorProto

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, is_float
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import attributes_of, bodies, sources_of
from trtlab.frontends.onnx.twin import HALVES
from trtlab.judge.drift import MAX_ERRORS
from trtlab.models.flow import MOVES, readers_of, upstream
from trtlab.models.points import Point
from trtlab.models.survey import Survey, peak_of

_PRECISIONS = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def overflowing_inputs(graph: onnx.GraphProto, points: list[Point], sets: list[dict[str, Array]]) -> Iterator[Finding]:
    """The truth gets them rounded too, so it can't show this."""
    for point, given in zip(points, sets, strict=False):
        for name in (name for name in given if is_float(point.feed[name].dtype)):
            if (np.isinf(point.feed[name]) & np.isfinite(given[name])).any():
                reader = next((node.name for node in graph.node if name in sources_of(node)), None)
                message = f"in {point.name}, {name} reaches {peak_of(given[name]):.3g}, beyond {point.feed[name].dtype}"
                yield Finding(FindingKind.OVERFLOW, reader, message, advice="Scale that input, or make it fp32.")


def nans_of_the_truth(graph: onnx.GraphProto, survey: Survey, outputs: Iterable[str]) -> Iterator[Finding]:
    """Where the NaN starts that these outputs hold in the truth as well."""
    for output in outputs:
        before = upstream(graph, [output])
        holding = {name for name in before & survey.tensors.keys() if survey.tensors[name].has_nan}
        first = next((node.name for node in graph.node if holding.intersection(node.output)), None)
        yield Finding(
            FindingKind.NAN_IN_TRUTH, first, f"it gives NaN, which reaches the output {output} in the truth too"
        )


def round_trips(graph: onnx.GraphProto, survey: Survey) -> Iterator[Finding]:
    """Casts to 16 bits whose result is only moved about before it is cast back."""
    outputs = {value.name for value in graph.output}
    readers = readers_of(graph)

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
    before = upstream(graph, [output])
    nodes = [node for node in graph.node if before.intersection(node.output)]
    inner = [body for node in nodes for body in bodies(node)]
    nodes += [node for body in inner for node in body.node]
    weights = [tensor for scope in (graph, *inner) for tensor in scope.initializer if tensor.name in before]
    codes = {tensor.data_type for tensor in weights} | {
        attributes_of(node).get("to") for node in nodes if node.op_type == "Cast"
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
