"""Rewriting what TensorRT refuses or gets wrong into nodes that compute the same."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import onnx

from trtlab.core.findings import Change
from trtlab.frontends.onnx.graph import (
    all_graphs,
    all_nodes,
    bodies,
    constants_of,
    forget_inner_types,
    overridable_weights,
    sources_of,
)
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.rewrites import (
    branches,
    defined,
    moving,
    pointwise,
    quantizing,
    reducing,
    sequences,
    windowed,
)
from trtlab.frontends.onnx.rewrites.checking import check_replacement
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site, Unfixable, VisibleValues
from trtlab.frontends.onnx.skeleton import declared_values, inferred_skeleton
from trtlab.frontends.onnx.tidying import names_in, prune, replace_nodes, unlist_weights

_FAMILIES = (windowed, reducing, pointwise, moving, quantizing, sequences, branches, defined)
RULES = [rule for family in _FAMILIES for rule in family.RULES]
REWRITTEN_OPS = frozenset(op for rule in RULES for op in rule.ops)
LAST_RESORT_OPS = frozenset(op for rule in RULES if rule.is_last_resort for op in rule.ops)


@dataclass
class Rewriting:
    changes: list[Change] = field(default_factory=list)
    needs: dict[str, str] = field(default_factory=dict)  # by node: what keeps a rule from it
    faults: dict[str, str] = field(default_factory=dict)  # by node: what TensorRT does with it, if a rule knows
    gone: set[str] = field(default_factory=set)  # the nodes that were replaced, or are no longer needed


def rewrite(model: onnx.ModelProto, is_refused: Callable[[str], bool]) -> Rewriting:
    """Changes a tidied model in place. `is_refused` tells the nodes that may get a last resort."""
    done, before = Rewriting(), {node.name for node in all_nodes(model.graph)}
    # What one rule writes, another may have to mend.
    while any(node.op_type in REWRITTEN_OPS for node in all_nodes(model.graph)):
        one_pass = _Pass(model, is_refused)
        done.needs, done.faults = one_pass.needs, one_pass.faults | done.faults
        if not one_pass.changes:
            break
        done.changes += one_pass.changes
        done.gone |= {change.node or "" for change in one_pass.changes}
    left = {node.name for node in all_nodes(model.graph)}
    done.gone |= before - left
    # Where its reader has been given a quantising node of its own, the one that was rewritten is no longer read.
    done.changes = [change for change in done.changes if change.node in left or change.op != "QuantizeLinear"]
    return done


class _Pass:
    def __init__(self, model: onnx.ModelProto, is_refused: Callable[[str], bool]) -> None:
        self.changes: list[Change] = []
        self.needs: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        self._is_refused, self._defaults = is_refused, overridable_weights(model)
        self._visit(
            model.graph, inferred_skeleton(model), VisibleValues({}, {}, {}, set(), names_in(model), opset_of(model))
        )
        if self.changes:
            unlist_weights(model)
            for graph in reversed(list(all_graphs(model.graph))):
                forget_inner_types(graph)
                prune(graph)

    def _visit(self, graph: onnx.GraphProto, inferred: onnx.GraphProto, outer: VisibleValues) -> None:
        scope = VisibleValues(
            outer.values | declared_values(inferred),
            outer.constants | {name: tensor for name, tensor in constants_of(graph) if name not in self._defaults},
            outer.producers | {name: node for node in graph.node for name in node.output},
            {name for node in graph.node for name in sources_of(node)} | {value.name for value in graph.output},
            outer.names,
            outer.opset,
        )
        nodes: list[onnx.NodeProto] = []
        count = len(self.changes)
        for node, twin in zip(graph.node, inferred.node, strict=True):
            for attribute, its_twin in zip(node.attribute, twin.attribute, strict=False):
                if attribute.HasField("g"):
                    self._visit(attribute.g, its_twin.g, scope)
            site = self._rewritten(node, twin, scope)
            nodes += site.nodes if site else [node]
            graph.initializer.extend(site.initializers.values() if site else [])
        if len(self.changes) > count:
            replace_nodes(graph, nodes)

    def _rewritten(self, node: onnx.NodeProto, inferred: onnx.NodeProto, scope: VisibleValues) -> Site | None:
        for rule in RULES:
            if node.op_type not in rule.ops or node.domain or _mark(rule) in node.doc_string:
                continue
            if rule.is_last_resort and not self._is_refused(node.name):
                continue
            site = Site(node, inferred, scope)
            try:
                # A node that is malformed is the audit's to report.
                with suppress(LookupError, ValueError, ArithmeticError):
                    if outputs := rule.rewrite(site):
                        _connect(site, [outputs] if isinstance(outputs, str) else outputs, rule)
                        check_replacement(site)
                        self.faults[node.name] = rule.fault_at(site)
                        message = f"TensorRT {self.faults[node.name]}; {rule.change}"
                        self.changes.append(Change(node.name, node.op_type, message))
                        return site
            except Unfixable as need:
                self.needs[node.name], self.faults[node.name] = str(need), rule.fault_at(site)
        return None


def _mark(rule: RewriteRule) -> str:
    """Leaves a mark on the nodes that a rule wrote, so that it never takes them again."""
    return f"trtlab fix: {rule.change}."


def _connect(site: Site, outputs: Sequence[str], rule: RewriteRule) -> None:
    """Give the new nodes the old one's output names, and the one that gives the first of those its name."""
    original, made = site.original, {name for node in site.nodes for name in node.output}
    renamed: dict[str, str] = {}
    for new, old in zip(outputs, original.output, strict=False):
        if old:
            renamed[new if new in made and new not in renamed else site.node("Identity", new)] = old
    for node in site.nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
        if not any(bodies(node)):  # a branch within a folded one may be folded in its turn
            node.doc_string = f"{original.doc_string} {_mark(rule)}".strip()
        if next(iter(renamed.values()), None) in node.output:
            node.name = original.name
