"""Every fault that following a model's tensors shows, also those that lie behind another."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from trtlab.core.facts import fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.model import Model, ModelParts
from trtlab.judge.models.locating import FaultLocator, nodes_to_stand_in_for
from trtlab.judge.models.tracing import Trace
from trtlab.judge.outputs import Standard

_MAX_ROUNDS = 7

TraceWithout = Callable[[set[str], Trace], Trace | None]
"""Fills in a blank trace of the model in which the truth stands in for some nodes. None if that can't be had."""


class FaultSearch:
    """One fault spoils all that follows it, and a known issue may excuse it.

    So the truth's values take the place of each faulty node in turn, and the rest is judged again.
    """

    def __init__(
        self, model: Model, parts: ModelParts, standard_of: Callable[[str], Standard], trace_without: TraceWithout
    ) -> None:
        self._model, self._parts, self._standard_of, self._trace_without = model, parts, standard_of, trace_without

    def findings(self, trace: Trace, wrong_alone: list[Finding]) -> Iterator[Finding]:
        """`wrong_alone` are the findings of the nodes that are wrong as single ops."""
        graph = self._model.graph
        mended: set[str] = set()
        named: list[str] = []
        for rounds_left in reversed(range(_MAX_ROUNDS)):
            trace = self._by_parts_if_needed(trace, mended)
            limits = {name: self._standard_of(name).limit for name in trace.outputs}
            failing = trace.failing(limits)
            before = {node.name for node in graph.giving(graph.upstream(failing))} - mended
            blamed = [finding for finding in wrong_alone if graph.owners[finding.node or ""].name in before]
            owners = {graph.owners[finding.node or ""].name for finding in blamed}
            locator = FaultLocator(self._model, self._parts.survey, trace, limits, owners)
            located = [*trace.findings, *locator.findings()]
            for finding in located:
                if not mended:
                    yield finding
                elif finding.is_fault and finding.node not in mended:
                    yield replace(finding, facts=(fact("once_mended", nodes=named[:3]), *finding.facts))
                elif finding.kind is FindingKind.UNCHECKED:
                    yield finding
            faults = [
                finding
                for finding in (*blamed, *located)
                if finding.is_fault and finding.node in graph.owners and finding.node not in mended
            ]
            if not faults:
                return
            for finding in faults:
                mended |= nodes_to_stand_in_for(finding, graph, self._parts.survey, trace)
                named += [] if finding.node in named else [finding.node or ""]
            if not rounds_left or (following := self._trace_without(mended, Trace(trace.place))) is None:
                break
            trace = following
        yield Finding(FindingKind.UNCHECKED, None, (fact("more_behind", nodes=named[:3]),))

    def _by_parts_if_needed(self, trace: Trace, mended: set[str]) -> Trace:
        """Where only a part of an output is off, the tensors before it must be measured by their parts too."""
        for name, drift in trace.outputs.items():
            standard = self._standard_of(name)
            if drift.is_finite and drift.error <= standard.limit < drift.part_error:
                closer = Trace(trace.place, part_standard=replace(standard, has_classes=False))
                return self._trace_without(mended, closer) or trace
        return trace
