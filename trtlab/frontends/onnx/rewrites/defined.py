"""Rules that replace a node by the function with which ONNX defines its operator."""

import onnx
import onnx.inliner
from onnx import helper

from trtlab.frontends.onnx.graph import IR_VERSION, all_graphs
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site, Unfixable


def _expanded(site: Site) -> list[str]:
    node = site.original
    inputs = [helper.make_value_info(name, site.type_of(name)) for name in dict.fromkeys(filter(None, node.input))]
    call = helper.make_node(site.op, node.input, [name and site.new_name("output") for name in node.output])
    defaults = (attribute.default_value for attribute in onnx.defs.get_schema(site.op, site.opset).attributes.values())
    omitted = [default for default in defaults if default.type and default.name not in site.attrs]
    call.attribute.extend([*node.attribute, *omitted])
    outputs = [helper.make_empty_tensor_value_info(name) for name in call.output if name]
    alone = helper.make_model(
        helper.make_graph([call], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid("", site.opset)],
        ir_version=IR_VERSION,
    )
    graph = onnx.inliner.inline_selected_functions(alone, [("", site.op)], inline_schema_functions=True).graph
    if any(inner.op_type == site.op for inner in graph.node) or len(list(all_graphs(graph))) > 1:
        raise Unfixable("ONNX must define it by plain nodes")
    renamed = {name: name for name in ("", *node.input, *call.output)}
    for inner in graph.node:
        renamed |= {name: site.new_name(name) for name in inner.output if name not in renamed}
        inner.name = site.new_name(inner.op_type)
        inner.input[:] = [renamed[name] for name in inner.input]
        inner.output[:] = [renamed[name] for name in inner.output]
        site.nodes.append(inner)
    return list(call.output)


def _hamming_window(site: Site) -> list[str] | None:
    return _expanded(site) if site.opset >= 29 else None


def _misread_attention(site: Site) -> list[str] | None:
    has_window = any(site.attrs.get(name, -1) >= 0 for name in ("left_window_size", "right_window_size"))
    return _expanded(site) if has_window or (site.input(6) and site.attrs.get("is_causal")) else None


_CHANGE = "used the nodes by which ONNX defines it"
RULES = [
    RewriteRule(("hamming-coefficients",), _CHANGE, _hamming_window),
    RewriteRule(("attention-window",), _CHANGE, _misread_attention),
    RewriteRule(("attention-kernel",), _CHANGE, _expanded, is_last_resort=True),
]
