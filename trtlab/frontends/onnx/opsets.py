"""Raising a model's opset."""

import onnx
from onnx import helper

from trtlab.core.facts import find
from trtlab.core.findings import Finding
from trtlab.frontends.onnx.graph import all_nodes
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.tidying import copy_of, name_nodes, unlist_weights

_DISGUISE = "trtlab.newer"


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """None if it is there already, or can't be raised."""
    # The converter keeps a GroupNormalization's weights as they are, although their shape changed in opset 21.
    is_misread = opset_of(model) < 21 and any(node.op_type == "GroupNormalization" for node in all_nodes(model.graph))
    if opset_of(model) >= opset or is_misread:
        return None
    model = copy_of(model)
    unlist_weights(model)
    try:
        newer = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None
    for output, declared in zip(newer.graph.output, model.graph.output, strict=True):
        output.CopyFrom(declared)
    newer.ir_version = max(newer.ir_version, helper.find_min_ir_version_for(newer.opset_import, True))
    name_nodes(newer)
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
