"""The local functions that `fix` can leave as they are. A plugin may be meant to take such a node."""

import onnx

from trtlab.frontends.onnx.graph import all_nodes
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.opsets import opset_for_a_cast, suits_opset
from trtlab.frontends.onnx.pairs.finding import PRODUCTS
from trtlab.frontends.onnx.rewrites import rewrite
from trtlab.frontends.onnx.tidying import FunctionKey, copy_of, flaws_of, function_key, name_nodes, nodes_within, tidied
from trtlab.frontends.protocol import FixOrder

_WORTH_CASTING = PRODUCTS | {"Attention", "Einsum", "GRU", "LSTM", "RNN"}
_QUANTIZING = frozenset({"QuantizeLinear", "DequantizeLinear"})


def functions_to_keep(model: onnx.ModelProto, order: FixOrder) -> set[FunctionKey]:
    """Those that hold nothing to rewrite, requantise or cast, and call none that does. Raises InvalidCase."""
    if not model.functions:
        return set()
    marked = copy_of(model)
    name_nodes(marked)
    if order.expands_functions or order.refused - {node.name for node in all_nodes(marked.graph)}:
        return set()
    for number, function in enumerate(marked.functions):
        for node in nodes_within(function):
            node.doc_string = f"function {number}"
    expanded = tidied(marked)
    marks = {node.name: node.doc_string for node in all_nodes(expanded.graph)}
    changed = {flaw.node for flaw in flaws_of(expanded)}
    changed |= {change.node for change in rewrite(expanded, order.refused.__contains__).changes}
    ops = _QUANTIZING | (_WORTH_CASTING if order.precision else set())
    opset = opset_for_a_cast(model, order.precision)
    kept = {
        function_key(function): function
        for number, function in enumerate(model.functions)
        if f"function {number}" not in (marks.get(name or "") for name in changed)
        and not any(node.op_type in ops for node in nodes_within(function))
        and (opset <= opset_of(model) or suits_opset(function, opset))
    }
    gone = {function_key(function) for function in model.functions} - kept.keys()
    while callers := {key for key, own in kept.items() if gone.intersection(map(function_key, nodes_within(own)))}:
        gone |= callers
        kept = {key: own for key, own in kept.items() if key not in callers}
    return set(kept)
