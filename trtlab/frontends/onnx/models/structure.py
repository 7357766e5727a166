"""What the types in a graph tell: casts that gain nothing, and the precisions on the way to an output."""

import re
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import TensorProto

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from trtlab.core.facts import fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import Survey
from trtlab.frontends.onnx.custom.nvidia_quantizing import DEQUANTIZERS, QUANTIZERS
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import all_nodes, attributes_of, bodies, dims_of
from trtlab.frontends.onnx.models.flow import MOVES
from trtlab.frontends.onnx.skeleton import inferred_skeleton, unequal_ranks

_PRECISIONS: dict[Any, str] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
_HEADS = ("Gemm", "LogSoftmax", "MatMul", "Softmax")
_AFTER_A_HEAD = ("Add", "Cast", "Div", "Identity", "Mul", "Sigmoid", *QUANTIZERS, *DEQUANTIZERS)
_SCORE_NAME = re.compile("logit|prob|class", re.IGNORECASE)


def round_trips(graph: onnx.GraphProto, flow: NodeGraph, survey: Survey) -> Iterator[Finding]:
    """Casts to 16 bits whose result is only moved about before it is cast back."""
    outputs = {value.name for value in graph.output}
    readers = flow.readers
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


def precisions_before(
    graph: onnx.GraphProto, flow: NodeGraph, survey: Survey, output: str, has_tf32: bool
) -> list[str]:
    """The precisions in which anything is computed on the way to an output."""
    before = flow.upstream([output])
    giving = flow.giving(before)
    nodes = [graph.node[flow.depths[node]] for node in giving if node.inner or node.op == "Cast"]
    inner = [body for node in nodes for body in bodies(node)]
    nodes += [node for body in inner for node in body.node]
    weights = [tensor for scope in (graph, *inner) for tensor in scope.initializer if tensor.name in before]
    codes = {tensor.data_type for tensor in weights} | {
        attributes_of(node).get("to") for node in nodes if node.op_type == "Cast"
    }
    dtypes = {survey.tensors[name].dtype for name in before & survey.tensors.keys()}
    ops = {member.op for node in giving for member in (node, *node.inner)}
    applies = {
        "fp32": True,
        "tf32": has_tf32 and not ops.isdisjoint(PRODUCT_OPS),
        "fp16": FLOAT16 in dtypes or TensorProto.FLOAT16 in codes,
        "bf16": BFLOAT16 in dtypes or TensorProto.BFLOAT16 in codes,
        "int8": not ops.isdisjoint({"DynamicQuantizeLinear", *QUANTIZERS}),
    }
    return [precision for precision, holds in applies.items() if holds]


def has_classes(proto: onnx.GraphProto, graph: NodeGraph, output: str) -> bool:
    """Whether an output comes from a softmax or a linear head over its last axis, or is named as such scores are."""
    declared = next((dims_of(value) for value in proto.output if value.name == output), None)
    if declared is not None and (not declared or len(declared) > 3 or declared[-1] == 1):
        return False
    ends = graph.giving(graph.upstream([output], lambda node: node.op in _AFTER_A_HEAD and _reads_one(graph, node)))
    return bool(_SCORE_NAME.search(output)) or any(node.op in _HEADS for node in ends)


def _reads_one(graph: NodeGraph, node: Node) -> bool:
    return len(graph.data.intersection(node.inputs)) == 1


def unequal_branches(model: onnx.ModelProto) -> Iterator[Finding]:
    if all(node.op_type != "If" for node in all_nodes(model.graph)):
        return
    try:
        inferred = inferred_skeleton(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return
    for node in all_nodes(inferred):
        if ranks := unequal_ranks(node):
            yield Finding(FindingKind.OLDER_TENSORRT, node.name, (fact("unequal_ranks", ranks=ranks),))
