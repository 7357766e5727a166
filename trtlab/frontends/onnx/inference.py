"""ONNX's inference of types and shapes, which is also the test of whether a graph is sound."""

import re
from functools import cache

import onnx
from onnx import helper

from trtlab.core.endings import InvalidCase
from trtlab.core.errors import first_line
from trtlab.frontends.onnx.graph import all_nodes

_NOISE = re.compile(r"\[\w+\] |Inference error\(s\): |\(op_type:[^)]*\):? ?|,? ?==> Context.*")
_NODE = re.compile(r"\(op_type:[^,)]*, node name: (.*?)\): ")


class Unsound(InvalidCase):
    node = ""
    is_about_types = False


def infer(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with types and shapes filled in. Raises Unsound."""
    try:
        return _strictly(model)
    except Unsound:
        # ONNX infers some operators through their function body, and there forgets the attributes' defaults.
        explicit = with_explicit_defaults(model)
        if explicit is model:
            raise
    inferred = _strictly(explicit)
    # The converter must still meet the nodes as they were written.
    for node, written in zip(inferred.graph.node, model.graph.node, strict=True):
        node.CopyFrom(written)
    return inferred


def infer_leniently(model: onnx.ModelProto) -> onnx.ModelProto:
    """Infers what it can, even past shapes that ONNX objects to. Raises Unsound for a wrong type."""
    return _inferred(model, is_strict=False)


def _strictly(model: onnx.ModelProto) -> onnx.ModelProto:
    return _inferred(model, is_strict=True)


def _inferred(model: onnx.ModelProto, is_strict: bool) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=is_strict, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        complaint = first_line(error)
        unsound, node = Unsound(_NOISE.sub("", complaint)), _NODE.search(complaint)
        unsound.node, unsound.is_about_types = node[1] if node else "", "[TypeInferenceError]" in complaint
        raise unsound from None


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators; 0 for a model that imports none."""
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def with_explicit_defaults(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which operators that only a function defines spell out their defaults; the model itself if none."""
    opset = opset_of(model)
    if not any(_omitted_defaults(node, opset) for node in all_nodes(model.graph)):
        return model
    explicit = onnx.ModelProto()
    explicit.CopyFrom(model)
    for node in all_nodes(explicit.graph):
        node.attribute.extend(_omitted_defaults(node, opset))
    return explicit


def _omitted_defaults(node: onnx.NodeProto, opset: int) -> list[onnx.AttributeProto]:
    defaults = [] if node.domain else _defaults_of_a_function(node.op_type, opset)
    return [default for default in defaults if all(attribute.name != default.name for attribute in node.attribute)]


@cache
def _defaults_of_a_function(op_type: str, opset: int) -> list[onnx.AttributeProto]:
    schema = onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None
    if schema is None or schema.has_type_and_shape_inference_function:
        return []
    return [
        helper.make_attribute(name, helper.get_attribute_value(attribute.default_value))
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    ]
