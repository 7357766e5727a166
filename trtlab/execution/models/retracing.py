"""Following a model's tensors again, with the truth in place of some nodes."""

from collections.abc import Callable, Collection
from dataclasses import replace

from trtlab.core.endings import Rejected
from trtlab.core.model import Model, ModelParts
from trtlab.core.network import Network
from trtlab.execution.stages import evaluated
from trtlab.judge.models.standing_in import named_before, without_nodes
from trtlab.judge.models.tracing import Trace, Tracer


class Retracer:
    """`network` is that of the model without `cuts`.

    `convert_without` gives the network without some nodes, and may raise Rejected. A framework takes seconds for that,
    so its nodes are cut from `network` where they can be. `bridged` adds the plugins' references at a point.
    """

    def __init__(
        self,
        model: Model,
        parts: ModelParts,
        tracer: Tracer,
        network: Network,
        cuts: Collection[str],
        is_framework: bool,
        convert_without: Callable[[frozenset[str]], Network | None],
        bridged: Callable[[Network, int, Collection[str]], Network],
    ) -> None:
        self._graph, self._parts, self._tracer, self._network = model.graph, parts, tracer, network
        self._cuts, self._is_framework = frozenset(cuts), is_framework
        self._convert_without, self._bridged = convert_without, bridged

    def without(self, wrong_alone: Collection[str], nodes: set[str], blank: Trace) -> Trace | None:
        """`blank` says at which point and how to measure. None if TensorRT refuses that model."""
        try:
            network = self._cut(nodes) or self._convert_without(self._cuts | nodes)
        except Rejected:
            return None
        trace = self._followed(network, nodes, blank) if network else blank
        return trace and self._without_what_was_weighed(trace, nodes.difference(wrong_alone))

    def _cut(self, nodes: set[str]) -> Network | None:
        if not self._is_framework:
            return None
        return without_nodes(self._network, self._graph, self._parts.survey, nodes - self._cuts)

    def _followed(self, network: Network, nodes: set[str], trace: Trace) -> Trace | None:
        point, network = self._parts.points[trace.place], self._bridged(network, trace.place, nodes)
        if (feed := self._tracer.feed(point, network)) is None:
            return None
        self._tracer.follow(point, trace, network, lambda observer: evaluated(network, feed, [observer]))
        return trace

    def _without_what_was_weighed(self, trace: Trace, inexact: set[str]) -> Trace:
        """What leads into a node with lost accuracy has been weighed in blaming that node."""
        graph = self._graph
        weighed = {name for node in inexact for name in graph.named[node].sources}
        weighed.update(named_before(graph, inexact, trace.tensors) if self._is_framework else ())
        weighed.difference_update(graph.outputs)
        return replace(trace, outputs={name: drift for name, drift in trace.outputs.items() if name not in weighed})
