"""The plugins of a whole model. A reference stands in for each, so that all around it can be built and judged."""

from collections.abc import Collection, Iterator, Sequence

from trtlab.core.facts import fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import PLUGINS, Node, NodeGraph, Role
from trtlab.core.model import Survey
from trtlab.core.network import Network
from trtlab.core.outcome import Outcome
from trtlab.core.status import Status


class Plugins:
    """`alone` are the outcomes of the model's distinct nodes. With `has_libraries`, no plugin should be absent."""

    def __init__(
        self, graph: NodeGraph, survey: Survey, alone: Sequence[Outcome], edition: str, has_libraries: bool
    ) -> None:
        self._graph, self._survey, self._edition = graph, survey, edition
        self._alone = {node: outcome for outcome in alone for node in outcome.case.nodes}
        refused = {node for node, outcome in self._alone.items() if outcome.status == Status.REJECTED}
        self._nodes = [node for node in graph.nodes if node.role in PLUGINS]
        names = {node.name for node in self._nodes}
        untried = names - self._alone.keys() if edition == "rtx" else set()
        self.absent = untried | (set() if has_libraries else names & refused)
        """Those that this TensorRT lacks, which is no fault of the model's."""
        self._present: set[str] = set()

    def built_into(self, network: Network) -> set[str]:
        """The nodes that have become plugin layers, which only a GPU can compute."""
        layers = (layer for layer in network.layers if layer.type.startswith("PLUGIN"))
        found = {layer.origin for layer in layers} & {node.name for node in self._graph.nodes}
        self._present |= set(filter(None, found))
        return set(filter(None, found))

    @property
    def names(self) -> set[str]:
        return self.absent | self._present

    def to_bridge(self, place: int, cuts: Collection[str]) -> list[Node]:
        """Those of the cut nodes through which the layers' values are carried on."""
        failures, tensors = self._survey.failures[place], self._survey.tensors
        return [
            node
            for node in self._nodes
            if node.name in self.names and node.name in cuts and node.name not in failures
            if all(name in tensors and place in tensors[name].shapes for name in node.outputs)
        ]

    def warnings(self) -> Iterator[Finding]:
        for node in (node for node in self._nodes if node.name in self.names):
            outcome = self._alone.get(node.name)
            if outcome and outcome.depth == "run" and outcome.status == Status.PASSED:
                facts, remedy = [fact("plugin_agrees")], fact("nothing_to_do")
            elif node.name in self._present:
                facts, remedy = [fact("plugin_not_run")], fact("for_plugin")
            elif self._edition == "rtx":
                is_nvidias = node.op.endswith("_TRT")
                facts, remedy = (
                    [fact("plugin_not_run")],
                    fact("classic_plugin", op=node.op) if is_nvidias else fact("rtx_has_no_plugins"),
                )
            else:
                facts, remedy = [fact("plugin_not_run")], fact("give_plugin")
            facts += [fact("selects")] if node.role is Role.SELECTING_PLUGIN else []
            yield Finding(FindingKind.PLUGIN, node.name, tuple(facts), remedies=(remedy,))
