"""Every node that keeps a whole model from building. TensorRT stops at the first, so that is cut out for a retry."""

from collections.abc import Sequence
from dataclasses import replace

from trtlab.core.endings import Rejected
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import Survey
from trtlab.core.verdict import signature_of
from trtlab.execution.models.reducing import Blocker, Reducer, Refusal
from trtlab.trt.messages import names_in_message

_MAX_ROUNDS = 30
_MOST_NAMED = 16


class BlockerSearch:
    """`suspects` are the findings of nodes that are refused alone. `cuts` are the nodes to leave out; it adds more.

    `known` are groups of nodes that are worth a try by themselves, once the model has been refused.
    """

    def __init__(
        self,
        graph: NodeGraph,
        survey: Survey,
        suspects: list[Finding],
        cuts: set[str],
        reducer: Reducer,
        known: list[NodeGraph],
    ) -> None:
        self._graph, self._survey, self._reducer, self._known = graph, survey, reducer, known
        self._alone = {finding.node: finding for finding in suspects}
        self.cuts = cuts
        self.findings: list[Finding] = []
        self.subgraphs: dict[str, Sequence[Node]] = {}  # the smallest that is refused, by the node of a finding
        self._blockers: list[Blocker] = []
        self._rounds = 0
        # From the name of a tensor or of any node to the outermost node that it belongs to.
        self._owners = graph.producers | graph.owners

    def cut_out(self, refusal: Refusal) -> bool:
        """Finds the nodes behind a refusal, and adds them to `cuts`. False if there is no use in building again."""
        self._rounds += 1
        is_found = self._named(refusal) or self._suspected(refusal)
        # Where they are there, each spares a build of the whole and a search.
        known = [self._reducer.known(self._known.pop()) for _ in range(len(self._known))]
        for first, *others in filter(None, known):
            self._blame(first, [other.node for other in others])
            is_found = is_found or self._reducer.is_alike(first.refusal, refusal)
        if (is_found or self._searched(refusal)) and self._rounds < _MAX_ROUNDS:
            return True
        self._add(self.suspects)
        return False

    @property
    def _kept(self) -> list[Node]:
        return [node for node in self._graph.nodes if node.name not in self.cuts]

    @property
    def suspects(self) -> list[Finding]:
        return [self._alone[node.name] for node in self._kept if node.name in self._alone]

    def _add(self, findings: list[Finding]) -> None:
        for finding in findings:
            self.findings.append(finding)
            self.cuts.update(finding.nodes)
            inner = self._graph.named[finding.node].inner if finding.node else ()
            self.findings += [self._alone[member.name] for member in inner if member.name in self._alone]

    def _blame(self, blocker: Blocker, repeats: list[Node]) -> None:
        """A node that fails alone has a finding of its own. One that needs others lists its repeats."""
        node, refusal = blocker.node, blocker.refusal
        self._blockers.append(blocker)
        finding = Finding(_kind_of(refusal), node.name, (quoted(refusal),), node.op, remedies=refusal.remedies)
        if blocker.subgraph:
            self.subgraphs[node.name] = blocker.subgraph
        if blocker.is_alone or node.name in self._alone:
            self.subgraphs |= {repeat.name: [repeat] for repeat in repeats}
            return self._add([finding, *(replace(finding, node=repeat.name) for repeat in repeats)])
        facts: Facts = finding.facts
        others = [member for member in blocker.subgraph if member.name != node.name]
        if 0 < len(others) < _MOST_NAMED:
            facts += (fact("refused_with", nodes=[member.name for member in others]),)
        # A size from data may lie before any node, and is the cause only if the refusal needs it.
        members = {member.name for member in blocker.subgraph}
        if sizers := [name for name in self._sizers(node) if name in members or not members]:
            self.findings.append(replace(finding, facts=(*facts, fact("size_from_data", node=sizers[0]))))
            self.cuts.update(sizers)
        else:
            listed = (
                (fact("repeats", count=len(repeats), nodes=[repeat.name for repeat in repeats]),) if repeats else ()
            )
            self._add([replace(finding, facts=facts + listed)])

    def _sizers(self, node: Node) -> list[str]:
        """The nodes before this one that compute a size from data. Without them, the many that follow may build."""
        before = self._graph.upstream(node.outputs, lambda earlier: earlier.name not in self.cuts)
        sizes = self._graph.data & {
            size for sized in self._kept if before.intersection(sized.outputs) for size in sized.sizing
        }
        small = {size for size in sizes if (seen := self._survey.tensors.get(size)) and seen.values}
        return [sizer.name for sizer in self._kept if small.intersection(sizer.outputs)]

    def _blame_with_its_like(self, blocker: Blocker) -> None:
        """The suspects that have the same operator go with it."""
        alike = [found for found in self.suspects if found.op == blocker.node.op and found.node != blocker.node.name]
        self._add(alike)
        self._blame(blocker, self._reducer.repeats(blocker))

    def _named(self, refusal: Refusal) -> bool:
        by_name = refusal.by_node if isinstance(refusal, Rejected) else {}
        refusals: dict[Node, Refusal] = {
            self._owners[name]: Rejected(message) for name, message in by_name.items() if name in self._owners
        }
        named = [self._owners[name] for name in names_in_message(str(refusal)) if name in self._owners]
        refusals = refusals or dict.fromkeys(named[:1], refusal)
        refusals = {node: own for node, own in refusals.items() if node.name not in self.cuts}
        for node, own in refusals.items():
            if node.name not in self.cuts:
                is_shown = node.name in self._alone or any(member.name in self._alone for member in node.inner)
                self._blame_with_its_like(Blocker(node, own) if is_shown else self._reducer.reduced(node, own))
        return bool(refusals)

    def _suspected(self, refusal: Refusal) -> bool:
        culprits = [finding for finding in self.suspects if finding.verdict.signature == signature_of(str(refusal))]
        self._add(culprits)
        return bool(culprits)

    def _searched(self, refusal: Refusal) -> bool:
        found = self._reducer.search(
            refusal, {own.node.op for own in self._blockers if self._reducer.is_alike(own.refusal, refusal)}
        )
        if isinstance(found, list):
            where = [fact("somewhere", first=found[0].name, last=found[-1].name)] if found else []
            self.findings.append(Finding(_kind_of(refusal), None, (quoted(refusal), *where)))
            return False
        self._blame_with_its_like(found)
        if not found.subgraph and (node := found.node).source:  # each repeat of that line would cost a search
            twins = [other for other in self._kept if (other.op, other.source) == (node.op, node.source)]
            facts = (quoted(found.refusal), fact("same_line", node=node.name))
            self._add([Finding(_kind_of(refusal), twin.name, facts, twin.op) for twin in twins if twin is not node])
        return True


def _kind_of(refusal: Refusal) -> FindingKind:
    return FindingKind.REJECTED if isinstance(refusal, Rejected) else FindingKind.BUILD_FAILED
