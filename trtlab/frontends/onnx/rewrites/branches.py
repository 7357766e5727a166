"""The rule for an If whose branches differ in rank, as PyTorch exports `squeeze(dim)`."""

import numpy as np
import onnx

from trtlab.frontends.onnx.graph import all_graphs, attributes_of
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site, Unfixable
from trtlab.frontends.onnx.skeleton import unequal_ranks

_PICK_SIZES = frozenset({"Gather", "Identity", "Slice"})
_COMPUTE_WITH_SIZES = frozenset(
    {"Add", "And", "Cast", "Equal", "Greater", "Less", "Mul", "Not", "Or", "Reshape", "Squeeze", "Sub", "Unsqueeze"}
)


def _fixed_value(site: Site, name: str) -> np.ma.MaskedArray:
    """A value that follows from constants and fixed sizes. A size that is not fixed is masked. Raises Unfixable."""
    from onnx.reference import ReferenceEvaluator  # it is slow to import

    if (value := site.value(name)) is not None:
        return np.ma.array(value)
    node = site.producer(name)
    if node and node.op_type == "Shape" and (dims := site.dims(node.input[0])) is not None:
        limits = attributes_of(node)
        sizes = np.array([-1 if size is None else size for size in dims], np.int64)
        return np.ma.masked_less(sizes[limits.get("start") : limits.get("end")], 0)
    if node is None or node.domain or node.op_type not in _PICK_SIZES | _COMPUTE_WITH_SIZES:
        raise Unfixable("its condition must be fixed")
    inputs = {source: _fixed_value(site, source) for source in filter(None, node.input)}
    picked = node.input[0] if node.op_type in _PICK_SIZES else None
    if any(np.ma.is_masked(value) for source, value in inputs.items() if source != picked):
        raise Unfixable("its condition must be fixed")
    evaluator = ReferenceEvaluator(node, opsets={"": site.opset})
    feed = {source: value.data for source, value in inputs.items()}
    result = np.ma.array(next(iter(evaluator.run(None, feed))))
    if picked:
        result.mask = next(iter(evaluator.run(None, feed | {picked: np.ma.getmaskarray(inputs[picked])})))
    return result


def _fold(site: Site) -> list[str] | None:
    if not unequal_ranks(site.inferred):
        return None
    side = "then_branch" if _fixed_value(site, site.x).item() else "else_branch"
    branch = onnx.GraphProto()
    branch.CopyFrom(next(attribute.g for attribute in site.original.attribute if attribute.name == side))
    # The branches of other nodes may use the same names.
    own = [*(tensor.name for tensor in branch.initializer), *(name for node in branch.node for name in node.output)]
    renamed = {name: site.new_name(name) for name in own if name}
    for graph in all_graphs(branch):
        for node in graph.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        for value in (*graph.output, *graph.initializer):
            value.name = renamed.get(value.name, value.name)
    site.nodes += branch.node
    site.initializers |= {tensor.name: tensor for tensor in branch.initializer}
    return [site.node("Identity", value.name) for value in branch.output]


RULES = [
    RewriteRule(("unequal-ranks",), "kept the branch that is taken", _fold),
]
