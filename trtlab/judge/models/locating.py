"""Where a wrong output starts, from the drift of every tensor at one point."""

from collections.abc import Iterator
from dataclasses import asdict

from trtlab.core.dtypes import FLOAT16, is_float
from trtlab.core.facts import Fact, Facts, fact
from trtlab.core.findings import FP16_MAX, FP16_MIN, HEADROOM, PRECISION_FAULTS, Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.model import Model, Survey
from trtlab.judge.drift import Drift
from trtlab.judge.models.tracing import Trace

_JUMP = 4  # an error that grows this many times in one node starts there
_FLUSHED = 0.01  # the share of values that must have become zero


class FaultLocator:
    """Finds the nodes at which faults start, as opposed to those that inherit them.

    `limits` has the error that each output may have. `blamed` are nodes that are known to be wrong.
    """

    def __init__(self, model: Model, survey: Survey, trace: Trace, limits: dict[str, float], blamed: set[str]):
        graph, self._masks = model.graph, model.masks
        self._graph, self._survey, self._trace, self._limits, self._blamed = graph, survey, trace, limits, blamed
        self._drifts = trace.tensors
        self._producers, self._readers = graph.producers, graph.readers
        self._failing = trace.failing(limits)
        self._suspect = graph.upstream(self._failing)

    def findings(self) -> list[Finding]:
        found = [finding for name in self._producers for finding in self._at(name)]
        for output in self._failing:
            causes = self._blamed | {finding.node for finding in found if finding.fails}
            before = self._graph.upstream([output]) & self._producers.keys()
            if not any(self._producers[name].name in causes for name in before):
                found.append(self._behind(output, before))
        return found

    def _inputs(self, name: str) -> list[str]:
        """The nearest followed tensors that it is computed from."""
        found, pending, seen = [], list(self._producers[name].sources), set()
        while pending:
            source = pending.pop(0)
            if source in self._drifts or source in self._trace.misshapen:
                found.append(source)
            elif source in self._producers and source not in seen:
                pending += self._producers[source].sources
            seen.add(source)
        return found

    def _finding(self, kind: FindingKind, name: str, *facts: Fact) -> Finding:
        return Finding(kind, self._producers[name].name, facts, place=self._trace.place)

    def _in_fp16(self, name: str) -> float:
        """Its truth's peak, if it must fit fp16."""
        seen = self._survey.tensors.get(name)
        return self._drifts[name].peak if name in self._drifts and seen and seen.dtype == FLOAT16 else 0.0

    def _at(self, name: str) -> Iterator[Finding]:
        """What starts in this tensor, however many others start elsewhere."""
        if name in self._trace.misshapen:
            if name in self._suspect and not any(source in self._trace.misshapen for source in self._inputs(name)):
                writes = self._writes_before(name) if self._producers[name].role is Role.MOVES else []
                yield self._finding(FindingKind.WRONG, writes[-1] if writes else name, self._trace.misshapen[name])
            return
        if name not in self._drifts:
            return
        drift, peak = self._drifts[name], self._in_fp16(name)
        if drift.is_finite and peak * HEADROOM <= FP16_MAX:
            return
        inputs = self._inputs(name)
        before = max(map(self._in_fp16, inputs), default=0)
        if peak > FP16_MAX >= before:
            beyond = fact("beyond_fp16", peak=peak)
            if self._harms(name):
                yield self._finding(FindingKind.OVERFLOW, name, beyond)
            else:
                yield self._finding(FindingKind.HEADROOM, name, beyond, fact("harmless"))
        elif drift.is_finite:
            if before * HEADROOM <= FP16_MAX:
                yield self._finding(FindingKind.HEADROOM, name, fact("near_fp16", peak=peak, room=FP16_MAX / peak))
        elif self._is_first_non_finite(name, inputs) and self._harms(name):
            yield self._non_finite(name)

    def _is_first_non_finite(self, name: str, inputs: list[str]) -> bool:
        if not all(self._drifts.get(source, Drift(nans=1)).is_finite for source in inputs):
            return False
        earlier = self._graph.upstream([name]) - {name}
        return all(
            self._drifts[tensor].is_finite or self._is_absorbed(tensor) for tensor in earlier & self._drifts.keys()
        )

    def _is_absorbed(self, name: str) -> bool:
        """Whether its infinities end as in a sigmoid: with no error, and no zero where fp16 has room for the truth."""
        drifts = [self._drifts[tensor] for tensor in self._reached_by(name) if tensor in self._drifts]
        return not self._harms(name) and all(drift.flushed_peak < FP16_MIN for drift in drifts)

    def _harms(self, name: str) -> bool:
        """Whether its infinities or NaNs reach a failing output, or leave an error where they end."""
        if name not in self._suspect:
            return False
        limit = min(self._limits[output] for output in self._failing)
        for tensor in self._reached_by(name):
            drift = self._drifts.get(tensor)
            if tensor in self._failing or (drift and drift.is_finite and drift.severity > limit):
                return True
        return False

    def _reached_by(self, name: str) -> Iterator[str]:
        """A tensor and what follows it, up to the first tensors that are finite again."""
        pending, seen = [name], {name}
        while pending:
            yield (tensor := pending.pop())
            drift = self._drifts.get(tensor)
            if drift is None or not drift.is_finite or tensor == name:
                following = {output for node in self._readers.get(tensor, ()) for output in node.outputs} - seen
                seen |= following
                pending += following

    def _non_finite(self, name: str) -> Finding:
        drift, node = self._drifts[name], self._producers[name]
        what = "NaN" if drift.nans else "infinite"
        if flushed := self._first_flushed(name):
            return self._underflow(flushed, fact("gives_non_finite", node=node.name, what=what))
        facts = [fact("new_non_finite", count=drift.nans or drift.infinities, what=what)]
        if masks := self._overflowing(self._graph.upstream([name]) & self._masks):
            facts.append(fact("mask_overflows", node=masks[-1]))
        return self._finding(FindingKind.NAN if drift.nans else FindingKind.OVERFLOW, name, *facts)

    def _overflowing(self, tensors: set[str]) -> list[str]:
        """The nodes that give one of these tensors and overflowed in the survey, in the graph's order."""
        return [node.name for node in self._graph.giving(tensors) if node.name in self._survey.overflows]

    def _first_flushed(self, name: str) -> str | None:
        """Where the zeros come from that this tensor divides by, or has itself."""
        if self._drifts[name].flushed < _FLUSHED and self._producers[name].role is not Role.MAGNIFIES:
            return None
        found = name if self._drifts[name].flushed >= _FLUSHED else None
        while earlier := [
            source for source in self._inputs(name) if self._drifts.get(source, Drift()).flushed >= _FLUSHED
        ]:
            found = name = earlier[-1]
        # Larger values become zero by cancelling.
        return found if found and self._in_fp16(found) and self._drifts[found].flushed_peak < FP16_MIN else None

    def _underflow(self, name: str, *effect: Fact) -> Finding:
        drift, dtype = self._drifts[name], self._survey.tensors[name].dtype.name
        return self._finding(FindingKind.UNDERFLOW, name, fact("flushed", share=drift.flushed, dtype=dtype), *effect)

    def _behind(self, output: str, before: set[str]) -> Finding:
        """Walks back from a failing output, always to the input that is furthest off."""
        drift, limit = self._trace.outputs[output], self._limits[output]
        effect = how_far_off(output, drift, limit)
        if output in self._trace.misshapen:
            return Finding(FindingKind.WRONG, None, (fact("of_output", output=output), self._trace.misshapen[output]))
        overflowing = self._overflowing(before)
        if not drift.is_finite and overflowing:
            is_data = (self._graph.data - self._masks).intersection(self._graph.named[overflowing[0]].outputs)
            cause = fact("values_overflow" if is_data else "constant_overflows")
            return Finding(FindingKind.OVERFLOW, overflowing[0], (cause, *effect), place=self._trace.place)
        steps, name = [], output
        while name in self._drifts and name in self._producers:
            worst = max(self._inputs(name), key=self._error, default="")
            steps.append((name, self._error(worst), self._error(name)))
            name = worst
        if not any(end > limit / 2 for _, _, end in steps):
            return Finding(FindingKind.DRIFT, None, effect)
        lasting = steps[: next((at for at, (_, _, end) in enumerate(steps) if end <= limit / 2), len(steps))]
        jumps = [step for step in lasting if step[2] >= _JUMP * step[1] and step[2] > limit]
        name, start, end = jumps[-1] if jumps else max(steps, key=lambda step: step[2] - step[1])
        if self._producers[name].name in self._survey.ties and not is_float(self._survey.tensors[name].dtype):
            return self._finding(FindingKind.UNCHECKED, name, fact("ties"))
        if flushed := self._first_flushed(name):
            return self._underflow(flushed, *effect)
        drift = self._drifts[name]
        if drift.part and drift.part_error > drift.error:  # told in the part's own terms
            start, end = start * drift.part.error / drift.part_error, drift.part.error
        story = fact("error_jumps" if jumps else "error_builds_up", start=start, end=end)
        has_halves = any(seen.dtype.itemsize == 2 for tensor in before if (seen := self._survey.tensors.get(tensor)))
        kind = FindingKind.DRIFT if has_halves or not jumps else FindingKind.WRONG
        write = self._write_at_fault(name, start) if jumps else None
        return self._finding(kind, write or name, story, *effect)

    def _write_at_fault(self, name: str, error_before: float) -> str | None:
        """A write to a part of a tensor gives nothing that can be followed, so its fault first shows in a reader."""
        wholes, limit = self._trace.wholes, min(self._limits.values())
        writes = self._writes_before(name)
        for write in writes:  # the list grows as it is read, back to the first write
            writes += [earlier for earlier in self._writes_before(write) if earlier not in writes]
        unseen = [write for write in writes if write not in self._drifts]
        off = [write for write in unseen if write in wholes and wholes[write].exceeds(max(limit, _JUMP * error_before))]
        if off:
            return off[-1]
        is_a_copy = self._producers[name].role is Role.MOVES
        return unseen[0] if unseen and unseen[0] not in wholes and is_a_copy else None

    def _writes_before(self, name: str) -> list[str]:
        """What the nodes give that last wrote to the memory from which a tensor is computed."""
        return [write for write in _writes_read_by(self._producers[name]) if write in self._producers]

    def _error(self, name: str) -> float:
        return self._drifts.get(name, Drift()).severity


def _writes_read_by(node: Node) -> list[str]:
    """A node's sources beyond its inputs are writes to their memory, unless it has a body that reads them."""
    return [] if node.inner else [source for source in node.sources if source not in node.inputs]


def how_far_off(output: str, drift: Drift, limit: float) -> Facts:
    if not drift.is_finite:
        return (fact("output_not_finite", output=output),)
    winners = (fact("winners_change", count=drift.changed_winners),) if drift.changed_winners else ()
    if drift.part and drift.error <= limit:
        return fact("part_off", output=output, **asdict(drift.part)), *winners
    return fact("output_off", output=output, error=drift.error, limit=limit), *winners


def nodes_to_stand_in_for(finding: Finding, graph: NodeGraph, survey: Survey, trace: Trace) -> set[str]:
    """A faulty node, and those after it that read values which fp16 can't hold, since they share its fault."""
    first = graph.owners[finding.node or ""]
    if finding.kind not in PRECISION_FAULTS:
        # The truth's values could reach those that read what it has written only by another such write.
        readers = [node for node in graph.nodes if not set(first.outputs).isdisjoint(_writes_read_by(node))]
        return {first.name, *(node.name for node in readers)}

    def is_beyond_fp16(name: str) -> bool:
        drift, seen = trace.tensors.get(name), survey.tensors.get(name)
        if not (seen and seen.dtype == FLOAT16):
            return False
        if not drift:  # such as a clamp that the model has only in fp16, and that hands on values at the limit
            return not seen.is_finite or seen.peak * HEADROOM > FP16_MAX
        return drift.peak > FP16_MAX or (drift.flushed > 0 and drift.flushed_peak < FP16_MIN)

    nodes = [first]
    for node in nodes:  # the list grows as it is read
        for name in filter(is_beyond_fp16, node.outputs):
            nodes += [reader for reader in graph.readers.get(name, ()) if reader not in nodes]
    return {node.name for node in nodes}
