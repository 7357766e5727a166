"""Every node that keeps a whole model from building. TensorRT stops at the first, so that is cut out for a retry."""

from collections.abc import Callable
from dataclasses import replace

from trtlab.core.endings import BuildFailed, NoOutputShape, Rejected
from trtlab.core.facts import fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import Survey
from trtlab.core.verdict import signature_of
from trtlab.frontends.protocol import Tell
from trtlab.trt.messages import names_in_message

_MAX_ROUNDS = 30
# For all refusals that name no node; each takes a dozen in a large model. A clock would give other answers each time.
_MAX_ATTEMPTS = 100

Refusal = Rejected | BuildFailed
TryWithout = Callable[[set[str], bool], Refusal | None]
"""Converts the model without some nodes and, if told to, builds it too."""


class BlockerSearch:
    """`suspects` are the findings of nodes that are refused alone. `cuts` are the nodes to leave out from the start."""

    def __init__(
        self, graph: NodeGraph, survey: Survey, suspects: list[Finding], cuts: set[str], attempt: TryWithout, tell: Tell
    ) -> None:
        self._graph, self._survey, self._attempt, self._tell = graph, survey, attempt, tell
        self._alone = {finding.node: finding for finding in suspects}
        self.cuts = cuts
        self.findings: list[Finding] = []
        self._rounds, self._attempts_left = 0, _MAX_ATTEMPTS
        # From the name of a tensor or of any node to the outermost node that it belongs to.
        self._owners = graph.producers | graph.owners

    def cut_out(self, refusal: Refusal) -> bool:
        """Finds the nodes behind a refusal, and adds them to `cuts`. False if there is no use in trying again."""
        self._rounds += 1
        culprits = self._named(refusal) or self._suspected(refusal) or self._searched(refusal)
        for finding in culprits:
            if finding.node is None:
                self.findings.append(finding)
                continue
            node = self._graph.named[finding.node]
            sizers = [] if node.name in self._alone else self._sizers(node)
            cause = (fact("size_from_data", node=sizers[0]),) if sizers else ()
            self.findings.append(replace(finding, facts=finding.facts + cause))
            self.findings += [self._alone[inner.name] for inner in node.inner if inner.name in self._alone]
            self.cuts.update(sizers or [node.name])
        if culprits[0].node is None or self._rounds >= _MAX_ROUNDS:
            self.findings += self.suspects
            return False
        return True

    @property
    def _kept(self) -> list[Node]:
        return [node for node in self._graph.nodes if node.name not in self.cuts]

    @property
    def suspects(self) -> list[Finding]:
        return [self._alone[node.name] for node in self._kept if node.name in self._alone]

    def _sizers(self, node: Node) -> list[str]:
        """The nodes before this one that compute a size from data. Without them, the many that follow may build."""
        before = self._graph.upstream(node.outputs, lambda earlier: earlier.name not in self.cuts)
        sizes = self._graph.data & {
            size for sized in self._kept if before.intersection(sized.outputs) for size in sized.sizing
        }
        small = {size for size in sizes if (seen := self._survey.tensors.get(size)) and seen.values}
        return [sizer.name for sizer in self._kept if small.intersection(sizer.outputs)]

    def _blaming(self, refusal: Refusal, messages: dict[Node, str]) -> list[Finding]:
        """The findings of some nodes, and with them those of the suspects that have the same operators."""
        found = [
            Finding(_kind_of(refusal), node.name, (quoted(message),), node.op) for node, message in messages.items()
        ]
        names, ops = {node.name for node in messages}, {node.op for node in messages}
        return found + [finding for finding in self.suspects if finding.op in ops and finding.node not in names]

    def _named(self, refusal: Refusal) -> list[Finding]:
        by_name = refusal.by_node if isinstance(refusal, Rejected) else {}
        messages = {self._owners[name]: message for name, message in by_name.items() if name in self._owners}
        named = [self._owners[name] for name in names_in_message(str(refusal)) if name in self._owners]
        messages = messages or dict.fromkeys(named[:1], str(refusal))
        return self._blaming(
            refusal, {node: message for node, message in messages.items() if node.name not in self.cuts}
        )

    def _suspected(self, refusal: Refusal) -> list[Finding]:
        return [finding for finding in self.suspects if finding.verdict.signature == signature_of(str(refusal))]

    def _searched(self, refusal: Refusal) -> list[Finding]:
        """The last node of the shortest start of the model that is refused too."""
        names = [node.name for node in self._graph.nodes]
        builds = isinstance(refusal, BuildFailed) and not isinstance(refusal, NoOutputShape)
        passing, failing = 0, len(names)
        while failing - passing > 1 and self._attempts_left:
            self._attempts_left -= 1
            middle = (passing + failing) // 2
            self._tell(f"looking for the refused node, among nodes {passing + 1:,} to {failing:,}")
            if earlier := self._attempt(self.cuts | set(names[middle:]), builds):
                failing, refusal = middle, earlier
            else:
                passing = middle
        node = self._graph.nodes[failing - 1]
        if failing - passing > 1 or node.name in self.cuts:
            where = (
                [fact("somewhere", first=names[passing], last=node.name)] if 1 < failing - passing < len(names) else []
            )
            return [Finding(_kind_of(refusal), None, (quoted(refusal), *where))]
        # Each repeat of that line would cost a search of its own.
        twins = [
            other
            for other in self._kept
            if other is not node and node.source and (other.op, other.source) == (node.op, node.source)
        ]
        facts = (quoted(refusal), fact("same_line", node=node.name))
        return [
            *self._blaming(refusal, {node: str(refusal)}),
            *(Finding(_kind_of(refusal), twin.name, facts, twin.op) for twin in twins),
        ]


def _kind_of(refusal: Refusal) -> FindingKind:
    return FindingKind.REJECTED if isinstance(refusal, Rejected) else FindingKind.BUILD_FAILED
