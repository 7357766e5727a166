"""Every node that keeps a whole model from building. TensorRT stops at the first, so that is cut out for a retry."""

import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.case import Settings
from trtlab.core.errors import BuildFailed, Rejected
from trtlab.core.verdict import signature_of
from trtlab.frontends.onnx.graph import bodies
from trtlab.frontends.onnx.parser import parse
from trtlab.models.cutting import Serving, cut
from trtlab.models.errand import Errand, unshelved
from trtlab.models.flow import runtime_data, sizing_inputs, upstream

SIZE_FROM_DATA = "a size is computed from data"
_MAX_ROUNDS = 30
_SEARCH_SECONDS = 150.0  # for all refusals that name no node; each takes a dozen builds in a large model


@dataclass(frozen=True)
class BlockerOrder:
    model: Path  # tidied
    serving: Serving
    settings: Settings
    depth: str
    suspects: dict[str, Finding]  # the nodes that are refused alone; the graph may still make them acceptable
    cuts: frozenset[str]  # the nodes to leave out from the start


@dataclass
class Blockers:
    findings: list[Finding] = field(default_factory=list)
    cuts: set[str] = field(default_factory=set)
    is_complete: bool = True  # without the cuts, the model builds


@dataclass(frozen=True)
class _Refusal:
    kind: FindingKind
    message: str
    by_node: dict[str, str] = field(default_factory=dict)


def find_blockers(errand: Errand, order: BlockerOrder) -> Blockers:
    return _Search(errand, order).run()


class _Search:
    def __init__(self, errand: Errand, order: BlockerOrder) -> None:
        self._errand, self._order = errand, order
        self._model = unshelved(order.model)
        self._found = Blockers(cuts=set(order.cuts))
        self._seconds_left = _SEARCH_SECONDS
        nodes = self._model.graph.node
        self._ops = {node.name: node.op_type for node in nodes}
        self._owners = {name: node.name for node in nodes for name in (*node.output, node.name) if name}
        self._owners |= {inner.name: node.name for node in nodes for body in bodies(node) for inner in body.node}

    def run(self) -> Blockers:
        found = self._found
        for _ in range(_MAX_ROUNDS):
            without = f", without {len(found.cuts):,} of its nodes" if found.cuts else ""
            self._errand.tell(f"building the whole model{without}")
            if (refusal := self._attempt(found.cuts, self._order.depth)) is None:
                return found
            culprits = self._named(refusal) or self._suspected(refusal) or self._searched(refusal)
            if culprits[0].node is None:
                found.findings += culprits
                break
            for finding in culprits:
                sizers = [] if finding.node in self._order.suspects else self._sizers(finding.node)
                cause = f" ({SIZE_FROM_DATA} at {sizers[0]})" if sizers else ""
                found.findings.append(replace(finding, message=finding.message + cause))
                found.findings += self._suspects_within(finding.node)
                found.cuts.update(sizers or filter(None, [finding.node]))
        found.is_complete = False
        found.findings += self._suspects
        return found

    @property
    def _suspects(self) -> list[Finding]:
        suspects = self._order.suspects.items()
        return [finding for node, finding in suspects if node in self._ops and node not in self._found.cuts]

    def _suspects_within(self, outer: str | None) -> list[Finding]:
        suspects = self._order.suspects.items()
        return [finding for node, finding in suspects if node != outer and self._owners.get(node) == outer]

    def _sizers(self, name: str | None) -> list[str]:
        """The nodes before this one that compute a size from data. Without them, the many that follow may build."""
        graph, cuts = self._model.graph, self._found.cuts
        outputs = [output for node in graph.node if node.name == name for output in node.output]
        before = upstream(graph, outputs, lambda node: node.name not in cuts)
        data = runtime_data(graph)
        sized = (node for node in graph.node if node.name not in cuts and before.intersection(node.output))
        sizes = data.intersection(size for node in sized for size in sizing_inputs(node))
        small = {size for size in sizes if (seen := self._order.serving.survey.tensors.get(size)) and seen.values}
        return [node.name for node in graph.node if node.name not in cuts and small.intersection(node.output)]

    def _attempt(self, cuts: set[str], depth: str) -> _Refusal | None:
        order, bench = self._order, self._errand.bench()
        model = cut(self._model, cuts, order.serving.survey)
        if not model.graph.output:
            return None
        program = order.serving.program(model)
        bench.tensorrt.take_errors()
        try:
            conversion = parse(bench.tensorrt, program)
            if conversion.network.lacks_shapes:
                raise BuildFailed(conversion.warnings or "TensorRT can infer no shape for an output")
            if depth != "convert":
                bench.build(conversion, program, order.settings, None, "build")
        except Rejected as refusal:
            return _Refusal(FindingKind.REJECTED, str(refusal), dict(refusal.by_node))
        except BuildFailed as refusal:
            return _Refusal(FindingKind.BUILD_FAILED, str(refusal))
        return None

    def _named(self, refusal: _Refusal) -> list[Finding]:
        """The nodes that the refusal names, and with them the suspects of the same operators."""
        messages = {self._owners[name]: message for name, message in refusal.by_node.items() if name in self._owners}
        # A plain word may be a name by chance.
        words = re.findall(r"[^\s,;()\[\]{}'\"]*[\d/_][^\s,;()\[\]{}'\"]*", refusal.message)
        named = [
            self._owners[name] for word in words if (name := word.rstrip(".:")) in self._owners and not name.isdigit()
        ]
        # Of a fused range of nodes, written first...last, any may be at fault.
        if not messages and named and "..." not in refusal.message:
            messages = {named[0]: refusal.message}
        messages = {node: message for node, message in messages.items() if node not in self._found.cuts}
        ops = {self._ops[node] for node in messages}
        alike = [finding for finding in self._suspects if finding.op in ops and finding.node not in messages]
        return [Finding(refusal.kind, node, message, self._ops[node]) for node, message in messages.items()] + alike

    def _suspected(self, refusal: _Refusal) -> list[Finding]:
        signature = signature_of(refusal.message)
        return [finding for finding in self._suspects if signature_of(finding.message) == signature]

    def _searched(self, refusal: _Refusal) -> list[Finding]:
        """The last node of the shortest start of the model that is refused too."""
        nodes, began = self._model.graph.node, time.monotonic()
        names = [node.name for node in nodes]
        depth = "convert" if refusal.kind is FindingKind.REJECTED else self._order.depth
        passing, failing = 0, len(names)
        while failing - passing > 1 and time.monotonic() - began < self._seconds_left:
            middle = (passing + failing) // 2
            self._errand.tell(f"looking for the refused node, among nodes {passing + 1:,} to {failing:,}")
            if earlier := self._attempt(self._found.cuts | set(names[middle:]), depth):
                failing, refusal = middle, earlier
            else:
                passing = middle
        self._seconds_left -= time.monotonic() - began
        node = nodes[failing - 1]
        if failing - passing > 1 or node.name in self._found.cuts:
            is_narrowed = 1 < failing - passing < len(names)
            where = f" (somewhere from {names[passing]} to {node.name})" if is_narrowed else ""
            return [Finding(refusal.kind, None, refusal.message + where)]
        alike = [finding for finding in self._suspects if finding.op == node.op_type and finding.node != node.name]
        return [Finding(refusal.kind, node.name, refusal.message, node.op_type), *alike]
