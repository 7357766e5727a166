"""What the types in a graph tell: casts that gain nothing, and the precisions on the way to an output."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import TensorProto

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from trtlab.core.facts import fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.model import Survey
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import attributes_of, bodies
from trtlab.frontends.onnx.models.flow import MOVES, node_graph

_PRECISIONS: dict[Any, str] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def round_trips(graph: onnx.GraphProto, survey: Survey) -> Iterator[Finding]:
    """Casts to 16 bits whose result is only moved about before it is cast back."""
    outputs = {value.name for value in graph.output}
    readers = node_graph(graph).readers
    targets = {node.name: attributes_of(node).get("to") for node in graph.node if node.op_type == "Cast"}

    def casts_back(name: str) -> list[str] | None:
        """None where something computes on the tensor."""
        found, pending = [], [name]
        while pending:
            if (name := pending.pop()) in outputs:
                return None
            for reader in readers.get(name, ()):
                if targets.get(reader.name) == TensorProto.FLOAT:
                    found.append(reader.name)
                elif reader.op in MOVES - {"Concat"}:
                    pending += reader.outputs
                elif reader.op != "Shape":
                    return None
        return found

    for node in graph.node:
        if (to := targets.get(node.name)) in _PRECISIONS:
            source = survey.tensors.get(node.input[0])
            if source and source.dtype == FLOAT32 and (back := casts_back(node.output[0])):
                unused = fact("round_trip", precision=_PRECISIONS[to], node=back[0])
                yield Finding(FindingKind.ROUND_TRIP, node.name, (unused,))


def precisions_before(graph: onnx.GraphProto, survey: Survey, output: str, has_tf32: bool) -> list[str]:
    """The precisions in which anything is computed on the way to an output."""
    before = node_graph(graph).upstream([output])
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
    return [precision for precision, holds in applies.items() if holds]
