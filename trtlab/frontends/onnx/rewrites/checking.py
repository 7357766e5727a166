"""The test that every replacement must pass, whichever rule wrote it."""

import onnx
from onnx import helper

from trtlab.frontends.onnx.graph import IR_VERSION, sources_of
from trtlab.frontends.onnx.inference import Unsound, infer_leniently, with_explicit_defaults
from trtlab.frontends.onnx.rewrites.site import Site, Unfixable
from trtlab.frontends.onnx.tidying import complaint_about

# Before these opsets, all inputs must have one shape. No inference of types notices that.
_BROADCASTS_SINCE = dict.fromkeys(("Add", "Div", "Less", "Mul", "Pow", "Sub"), 7) | dict.fromkeys(("Max", "Min"), 8)


def check_replacement(site: Site) -> None:
    """Raises Unfixable unless the new nodes are valid in the model's opset, and give the types that the old one did."""
    for node in site.nodes:
        if site.opset < (needed := _BROADCASTS_SINCE.get(node.op_type, 0)):
            raise Unfixable(f"the model's opset must be {needed} or later")
        if complaint_about(node, site.opset):
            raise Unfixable(f"the model's opset must have a fitting {node.op_type}")
    made = {name for node in site.nodes for name in node.output}
    types = {name: site.type_of(name) for node in site.nodes for name in sources_of(node) if name not in made}
    if not all(declared.WhichOneof("value") for declared in types.values()) or any(node.domain for node in site.nodes):
        return
    inputs = [helper.make_value_info(name, declared) for name, declared in types.items()]
    alone = helper.make_model(
        helper.make_graph(site.nodes, "replacement", inputs, []),
        opset_imports=[helper.make_opsetid("", site.opset)],
        ir_version=IR_VERSION,
    )
    try:
        inferred = infer_leniently(with_explicit_defaults(alone)).graph.value_info
    except Unsound:
        raise Unfixable("its type must be one that simpler operators take in this opset") from None
    for value in inferred:
        codes = {value.type.tensor_type.elem_type, site.type_of(value.name).tensor_type.elem_type}
        if len(codes - {onnx.TensorProto.UNDEFINED}) > 1:
            raise Unfixable(f"{value.name} must keep its type")
