"""Evaluating a model's network at each of its points, with every tensor set beside its truth."""

from collections.abc import Callable
from functools import partial

from trtlab.core.dtypes import Array, Feed
from trtlab.core.model import ModelParts
from trtlab.core.network import Network
from trtlab.execution.stages import evaluated
from trtlab.judge.judging import NoValues
from trtlab.judge.models.tracing import Trace, Tracer
from trtlab.trt.network.branches import Branches
from trtlab.trt.network.evaluator import Observer
from trtlab.trt.network.products import Workload


class Follower:
    """Gathers what the points show. Unless it `is_timed`, they may be followed in any order, and side by side.

    `bridged` gives the network with its plugins' references at a point.
    """

    def __init__(
        self,
        tracer: Tracer,
        parts: ModelParts,
        network: Network,
        bridged: Callable[[Network, int], Network],
        is_timed: bool,
    ) -> None:
        self._tracer, self._points, self._bridged, self._is_timed = tracer, parts.points, bridged, is_timed
        self.network, self.traces = network, [Trace(place) for place in parts.usable]
        self.workload, self.branches = Workload(network, {}), Branches()
        self.feeds: dict[int, Feed] = {}  # for an engine, by the place of the point
        self.first_outputs: list[Array] | None = None

    def jobs(self) -> list[Callable[[], None]]:
        """One for each point. The largest come first, so that two threads end at about the same time."""

        def size(trace: Trace) -> int:
            return sum(array.size for array in self._points[trace.place].feed.values())

        traces = self.traces if self._is_timed else sorted(self.traces, key=size, reverse=True)
        return [partial(self._follow, trace) for trace in traces]

    def _follow(self, trace: Trace) -> None:
        point, whole = self._points[trace.place], self._bridged(self.network, trace.place)
        if (feed := self._tracer.feed(point, whole)) is None:
            return
        observers: list[Observer] = [self.branches.see]
        if self._is_timed and not self.feeds:
            self.workload = Workload(whole, feed)
            observers.append(self.workload.see)
        outputs = self._tracer.follow(point, trace, whole, partial(_observed, whole, feed, observers))
        if trace is self.traces[0]:
            self.first_outputs = outputs
        # An engine has no layer for a reference, so the truth stands in there.
        engines_feed = feed if whole is self.network else self._tracer.feed(point, self.network)
        if trace.expected and engines_feed is not None:
            self.feeds[trace.place] = engines_feed


def _observed(network: Network, feed: Feed, others: list[Observer], observer: Observer) -> list[Array] | NoValues:
    return evaluated(network, feed, [*others, observer])
