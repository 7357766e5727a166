"""The advice for a finding that follows from its node's operator, and from what `fix` can do about it."""

from dataclasses import replace

import numpy as np
import onnx

from trtlab.core.facts import Fact, fact, find, quotation
from trtlab.core.findings import BLOCKERS, PRECISION_FAULTS, Finding, FindingKind
from trtlab.frontends.onnx.custom.references import is_nvidias_quantizing
from trtlab.frontends.onnx.graph import all_graphs, all_nodes, attributes_of, bodies, constants_of
from trtlab.frontends.onnx.rewrites import Rewriting, rewrite
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.frontends.onnx.weights import array_of
from trtlab.trt.messages import remedy_for

_MENDABLE = frozenset(
    {FindingKind.WRONG, FindingKind.INEXACT, FindingKind.OLDER_TENSORRT, *BLOCKERS, *PRECISION_FAULTS}
)
_NAMED_CHANNELS = 8
_ONLY_IN_CLASSIC = frozenset({"DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign"})
_BY_OP = {
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"),
        "dynamic_quantisation",
    ),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), "requantise"),
    "NonZero": "use_a_mask",
    "NonMaxSuppression": "select_outside",
    "Squeeze": "give_axes",
    "TopK": "smaller_k",
}


def with_remedies(findings: list[Finding], model: onnx.ModelProto, edition: str) -> list[Finding]:
    """A finding that has remedies already keeps them."""
    nodes = {node.name: node for node in all_nodes(model.graph)}
    refused = {node for finding in findings if finding.needs_a_last_resort for node in finding.nodes}
    is_worth_trying = bool(refused) or any(finding.kind in _MENDABLE and finding.node for finding in findings)
    done = rewrite(copy_of(model), refused.__contains__) if is_worth_trying else Rewriting()
    constants = {name: tensor for graph in all_graphs(model.graph) for name, tensor in constants_of(graph)}
    advised = []
    for finding in findings:
        node = nodes.get(finding.node or "")
        if need := find(finding.facts, "needs_opset"):
            remedies = [fact("raise_opset", needed=need.fields["needed"])]
        elif node and (finding.kind in _MENDABLE or finding.needs_a_last_resort):
            remedies = _for_a_node(
                finding, node, done, refused, _zero_scale(node, constants) or _by_operator(finding, node, edition)
            )
        else:
            remedies = []
        advised.append(replace(finding, remedies=finding.remedies or tuple(remedies)))
    return advised


def _for_a_node(
    finding: Finding, node: onnx.NodeProto, done: Rewriting, refused: set[str], own: list[Fact]
) -> list[Fact]:
    """The cause, where a rule knows it, and then what `fix` can do or else the node's `own` remedies."""
    is_explained = node.name in done.faults and finding.kind is not FindingKind.OLDER_TENSORRT
    cause = [fact("because", fault=done.faults[node.name])] if is_explained else []
    if find(own, "zero_scale"):
        cause, own = own, [fact("requantise_weights")]
    if _is_mended(node, done.gone, refused):
        return [*cause, fact("fix_rewrites"), *([fact("set_decomposable")] if node.op_type == "Attention" else [])]
    needs = [fact("fix_needs", need=done.needs[node.name])] if node.name in done.needs else []
    return [*cause, *(own or [fact(f"for_{finding.kind}")]), *needs] if cause or own or needs else []


def _zero_scale(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> list[Fact]:
    if node.op_type not in ("QuantizeLinear", "DequantizeLinear") or node.input[1] not in constants:
        return []
    channels = np.flatnonzero(array_of(constants[node.input[1]]).astype(np.float32) <= 0).tolist()
    return [fact("zero_scale", count=len(channels), channels=channels[:_NAMED_CHANNELS])] if channels else []


def _is_mended(node: onnx.NodeProto, gone: set[str], refused: set[str]) -> bool:
    """Whether the rewrites replace a node, or all the refused nodes within it."""
    inner = {member.name for body in bodies(node) for member in body.node}
    return bool((inner | {node.name}) & gone) and inner & refused <= gone


def _by_operator(finding: Finding, node: onnx.NodeProto, edition: str) -> list[Fact]:
    op = node.op_type
    if find(finding.facts, "negative_index"):
        return [fact("count_from_the_start")]
    if finding.kind not in (FindingKind.REJECTED, FindingKind.BUILD_FAILED):
        return [fact("give_axes")] if finding.kind is FindingKind.WRONG and op == "Squeeze" else []
    if is_nvidias_quantizing(node):
        return list(filter(None, [remedy_for(quotation(finding.facts), op)]))
    if op.startswith("QLinear"):
        return [fact("fused_quantisation")]
    if node.domain == "com.microsoft" and op not in _BY_OP:
        return [fact("unoptimised_model")]
    if op.endswith("_TRT") and edition == "rtx":
        return [fact("classic_plugin", op=op), fact("give_references")]
    if (node.domain or not onnx.defs.has(op)) and op not in _BY_OP:
        return [fact("rtx_has_no_plugins" if edition == "rtx" else "give_plugin"), fact("give_references")]
    remedy = remedy_for(quotation(finding.facts), op)
    if op in _BY_OP:
        remedy = fact(_BY_OP[op])
    elif op != "If" and find(finding.facts, "size_from_data"):
        remedy = fact("unbounded_size")
    reduces = op == "ScatterElements" and "reduction" in attributes_of(node)
    is_rtx_alone = edition == "rtx" and (op in _ONLY_IN_CLASSIC or reduces)
    return list(filter(None, [fact("rtx_alone") if is_rtx_alone else None, remedy]))
