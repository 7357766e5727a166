"""Raising a model's opset."""

import onnx
from onnx import helper

from trtlab.core.facts import find
from trtlab.core.findings import Finding
from trtlab.frontends.onnx.graph import all_nodes, is_custom
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.tidying import complaint_about, copy_of, name_nodes, nodes_within, unlist_weights

BF16_OPSET = 22  # the first in which convolutions and pools take it
HALF_SCALES_OPSET = 19  # the first in which a Q/DQ pair takes 16-bit floats
_DISGUISE, _CUSTOM = "trtlab.newer", "trtlab.custom"
# The opsets from which a node that is written the same may compute something else.
_MEANING_CHANGED = {"Hardmax": 13, "LogSoftmax": 13, "Softmax": 13, "RoiAlign": 16, "Split": 18, "DFT": 20}
_MEANING_CHANGED |= {"GridSample": 20, "GroupNormalization": 21}


def opset_for_a_cast(model: onnx.ModelProto, precision: str | None) -> int:
    """The least in which a model's operators take that type."""
    if precision == "bf16":
        return BF16_OPSET
    has_pairs = any(node.op_type == "DequantizeLinear" and not node.domain for node in model.graph.node)
    return HALF_SCALES_OPSET if precision and has_pairs else 0


def suits_opset(function: onnx.FunctionProto, opset: int) -> bool:
    """Whether a local function means the same at a later opset, as it is written."""
    own = next((entry.version for entry in function.opset_import if entry.domain in ("", "ai.onnx")), opset)
    return not any(
        own < _MEANING_CHANGED.get(node.op_type, 0) <= opset or complaint_about(node, opset)
        for node in nodes_within(function)
    )


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """None if it is there already, or can't be raised."""
    # The converter keeps a GroupNormalization's weights as they are, although their shape changed in opset 21.
    is_misread = opset_of(model) < 21 and any(node.op_type == "GroupNormalization" for node in all_nodes(model.graph))
    if opset_of(model) >= opset or is_misread or not all(suits_opset(own, opset) for own in model.functions):
        return None
    model = copy_of(model)
    unlist_weights(model)
    # The converter passes over an operator that it does not know only in another domain than its own.
    model.opset_import.append(helper.make_opsetid(_CUSTOM, 1))
    for node in (node for node in all_nodes(model.graph) if is_custom(node) and not node.domain):
        node.domain = _CUSTOM
    try:
        newer = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None
    for node in (node for node in all_nodes(newer.graph) if node.domain == _CUSTOM):
        node.domain = ""
    newer.opset_import.remove(helper.make_opsetid(_CUSTOM, 1))
    for output, declared in zip(newer.graph.output, model.graph.output, strict=True):
        output.CopyFrom(declared)
    newer.ir_version = max(newer.ir_version, helper.find_min_ir_version_for(newer.opset_import, True))
    name_nodes(newer)
    del newer.functions[:]
    newer.functions.extend(model.functions)
    for function in newer.functions:
        for entry in (entry for entry in function.opset_import if entry.domain in ("", "ai.onnx")):
            entry.version = opset
    return newer


def with_needed_opset(model: onnx.ModelProto, flaws: list[Finding]) -> onnx.ModelProto | None:
    """A copy at the opset that its nodes are written for. None if they need no other, or it can't be raised."""
    needs = {flaw.node: need.fields["needed"] for flaw in flaws if (need := find(flaw.facts, "needs_opset"))}
    if not needs:
        return None
    # The converter can't read those nodes, and need not change them, so it sees them as another domain's.
    disguised = copy_of(model)
    disguised.opset_import.append(helper.make_opsetid(_DISGUISE, 1))
    for node in (node for node in disguised.graph.node if node.name in needs):
        node.domain = _DISGUISE
    if newer := at_opset(disguised, max(needs.values())):
        for node in (node for node in newer.graph.node if node.domain == _DISGUISE):
            node.domain = ""
        newer.opset_import.remove(helper.make_opsetid(_DISGUISE, 1))
    return newer
