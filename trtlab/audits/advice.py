"""What to change, for each finding."""

import re
from dataclasses import replace

import onnx

from trtlab.core.audit import BLOCKERS, PRECISION_FAULTS, Finding, FindingKind
from trtlab.frontends.onnx.graph import all_nodes, bodies
from trtlab.frontends.onnx.rewrites import Rewriting, rewrite
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.models.blockers import SIZE_FROM_DATA
from trtlab.models.tracing import LOCAL_FUNCTIONS

REWRITTEN = "`trtlab fix` rewrites this."
_RTX_ALONE = "This refusal is TensorRT-RTX's alone: classic TensorRT documents support for it."
_CAST = "`trtlab fix --precision` finds what must stay fp32."
_REQUANTISE = "Quantise the float model again as symmetric int8 Q/DQ, with no zero points."
_ONLY_IN_CLASSIC = frozenset({"DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign"})
_BY_OP = {
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"),
        f"This is dynamic quantisation, which TensorRT lacks. {_REQUANTISE}",
    ),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _REQUANTISE),
    "NonZero": "Use Where with a mask, or TopK, whose sizes don't depend on the data.",
    "NonMaxSuppression": "End the model before it, and select the boxes outside the engine.",
    "Squeeze": "Give it its axes: without them, the rank depends on the sizes.",
    "TopK": "TensorRT takes a k of at most 3840.",
}
_BY_MESSAGE = {
    r"FP32 GEMM is not supported": "This GPU multiplies only 16-bit matrices. Use `trtlab fix --precision fp16`.",
    r"initializer|must be a (build.time )?constant": "Make that input a constant when you export.",
    rf"{SIZE_FROM_DATA}|is a shape tensor and must have type": (
        "TensorRT bounds only the sizes that follow from shapes and integer inputs. If a float input decides a size, "
        "make it a constant. Otherwise split the model there, and give the size to the second half as an integer."
    ),
    r"unsupported (input )?type|data type|types? (are|is) not|Only (FLOAT|float)": (
        "Cast its inputs to a type that it takes, such as float32, and cast the result back."
    ),
}
_BY_KIND = {
    FindingKind.MALFORMED: "No runtime accepts this. Export the model again, or correct the node.",
    FindingKind.CRASHED: "Raise the timeout if the model is large. Otherwise export this node's test, for NVIDIA.",
    FindingKind.REJECTED: "Replace it by other operators when you export, or split the model here.",
    FindingKind.BUILD_FAILED: "Scan the grid around this node for a form that builds, or split the model here.",
    FindingKind.RUN_FAILED: "Run `trtlab doctor`, and try a smaller profile.",
    FindingKind.SHAPE: (
        "A size is baked in, or a table is too short. Export again with these dimensions dynamic, "
        "or serve only the sizes that work."
    ),
    FindingKind.WRONG: "TensorRT computes something else here. Scan the grid around this node for a form that passes.",
    FindingKind.OVERFLOW: f"Keep this node and what reads its result in fp32, or use bf16. {_CAST}",
    FindingKind.NAN: f"Keep this node in fp32. {_CAST}",
    FindingKind.UNDERFLOW: f"Keep this node and what reads its result in fp32, or use bf16. {_CAST}",
    FindingKind.DRIFT: f"Keep this node and the ones before it in fp32. {_CAST}",
    FindingKind.UNCHECKED: "Give real inputs of these sizes, or check this part on a GPU.",
    FindingKind.HEADROOM: f"Try more inputs, or keep this node in fp32. {_CAST}",
    FindingKind.ROUND_TRIP: "Remove both casts: they cost accuracy and gain nothing.",
    FindingKind.SIZES: "Serve only the sizes that work, or export again so that all do.",
    FindingKind.NAN_IN_TRUTH: (
        "Check your inputs. If the model was cast, an epsilon may have become zero: audit it against the original."
    ),
    FindingKind.INEXACT: "The error is small. It matters only if an output exceeds its limit.",
}


def with_advice(findings: list[Finding], model: onnx.ModelProto, edition: str | None) -> list[Finding]:
    """Also fills in each finding's operator."""
    nodes = {node.name: node for node in all_nodes(model.graph)}
    mendable = {FindingKind.WRONG, FindingKind.INEXACT, *BLOCKERS, *PRECISION_FAULTS}
    refused = {finding.node for finding in findings if finding.kind in BLOCKERS}
    is_worth_trying = any(finding.kind in mendable and finding.node for finding in findings)
    done = rewrite(copy_of(model), refused.__contains__) if is_worth_trying else Rewriting()
    advised = []
    for finding in findings:
        node = nodes.get(finding.node or "")
        members = [node, *(inner for body in bodies(node) for inner in body.node)] if node else []
        if node and finding.kind in mendable and _is_mended(members, done.gone, refused):
            advice = REWRITTEN + (" Or set decomposable." if node.op_type == "Attention" else "")
        else:
            advice = _advice(finding, node, edition)
        if node and node.name in done.needs and finding.kind in mendable:
            advice += f" For `trtlab fix` to rewrite it, {done.needs[node.name]}."
        advised.append(replace(finding, op=node and node.op_type, advice=finding.advice or advice))
    return advised


def _is_mended(members: list[onnx.NodeProto], gone: set[str], refused: set[str | None]) -> bool:
    """For a node and those within it."""
    names = {node.name for node in members}
    return bool(names & gone) and all(node.name in gone for node in members[1:] if node.name in refused)


def _advice(finding: Finding, node: onnx.NodeProto | None, edition: str | None) -> str:
    if finding.message.startswith(LOCAL_FUNCTIONS):
        return "`trtlab fix` expands the functions."
    if "mask value" in finding.message or "huge constant" in finding.message:
        return "Use -1e4 for the mask, in place of the lowest float. `trtlab fix --precision` does that."
    if finding.kind is FindingKind.MALFORMED and "type" in finding.message:
        return "A conversion to 16 bits often leaves a stale Cast. `trtlab fix --precision` casts the model anew."
    if finding.kind is FindingKind.WRONG and node and node.op_type == "Squeeze":
        return _BY_OP["Squeeze"]
    if finding.kind is FindingKind.DRIFT and node is None:
        return "Check that both models have the same weights, and take the same inputs."
    if finding.kind is FindingKind.BUILD_FAILED and node is None:
        return "Mend any other blockers first. If it stays, try another TensorRT, or split the model."
    if node and finding.kind in (FindingKind.REJECTED, FindingKind.BUILD_FAILED):
        return _for_a_refusal(finding, node, edition) or _BY_KIND[finding.kind]
    return _BY_KIND[finding.kind]


def _for_a_refusal(finding: Finding, node: onnx.NodeProto, edition: str | None) -> str:
    op = node.op_type
    if op.startswith("QLinear"):
        return f"This is quantisation by fused operators, which TensorRT lacks. {_REQUANTISE}"
    if node.domain == "com.microsoft" and op not in _BY_OP:
        return "This operator is ONNX Runtime's own. Use the model as it was before ONNX Runtime optimised it."
    if node.domain and op not in _BY_OP:
        where = "TensorRT-RTX has no plugins, so use classic TensorRT" if edition == "rtx" else "Give it in plugins"
        return f"This operator needs a plugin. {where}, or replace it by standard operators."
    if op == "If" and re.search("reshap|same shape|dimensions", finding.message, re.IGNORECASE):
        return (
            "TensorRT builds both branches for every size in the profile, and needs equal shapes from them. "
            "PyTorch writes such an If for squeeze(dim) on a dynamic size: use indexing or reshape in its place."
        )
    has_reduction = op.startswith("Scatter") and any(attribute.name == "reduction" for attribute in node.attribute)
    is_rtx_alone = edition == "rtx" and (op in _ONLY_IN_CLASSIC or (has_reduction and op == "ScatterElements"))
    by_message = (advice for pattern, advice in _BY_MESSAGE.items() if re.search(pattern, finding.message, re.I))
    return " ".join(filter(None, [_RTX_ALONE if is_rtx_alone else "", _BY_OP.get(op) or next(by_message, "")]))
