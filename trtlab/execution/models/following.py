"""Evaluating a model's network at each of its points, with every tensor set beside its truth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from trtlab.core.dtypes import Array, Feed
from trtlab.core.facts import Facts
from trtlab.core.model import ModelParts
from trtlab.core.network import Network
from trtlab.execution.stages import evaluated
from trtlab.judge.judging import NoValues
from trtlab.judge.models.tracing import Trace, Tracer
from trtlab.trt.network.branches import Branches
from trtlab.trt.network.evaluator import Observer
from trtlab.trt.network.products import Workload


@dataclass
class Followed:
    network: Network
    workload: Workload
    traces: list[Trace] = field(default_factory=list)
    feeds: dict[int, Feed] = field(default_factory=dict)  # for an engine, by the place of the point
    first_outputs: list[Array] | None = None
    notes: Facts = ()


def follow_all(
    tracer: Tracer, parts: ModelParts, network: Network, bridged: Callable[[Network, int], Network], is_timed: bool
) -> Followed:
    """`bridged` gives the network with its plugins' references at a point."""
    followed, branches = Followed(network, Workload(network, {})), Branches()
    for place in parts.usable:
        point, trace, whole = parts.points[place], Trace(place), bridged(network, place)
        followed.traces.append(trace)
        if (feed := tracer.feed(point, whole)) is None:
            continue
        observers: list[Observer] = [branches.see]
        if is_timed and not followed.feeds:
            followed.workload = Workload(whole, feed)
            observers.append(followed.workload.see)
        outputs = tracer.follow(point, trace, whole, partial(_observed, whole, feed, observers))
        if len(followed.traces) == 1:
            followed.first_outputs = outputs
        # An engine has no layer for a reference, so the truth stands in there.
        engines_feed = feed if whole is network else tracer.feed(point, network)
        if trace.expected and engines_feed is not None:
            followed.feeds[place] = engines_feed
    followed.notes = tuple(branches.notes)
    return followed


def _observed(network: Network, feed: Feed, others: list[Observer], observer: Observer) -> list[Array] | NoValues:
    return evaluated(network, feed, [*others, observer])
