"""Where a wrong output starts, from the drift of every tensor at one point."""

import math
from collections.abc import Iterator

import onnx

from trtlab.core.audit import FP16_MAX, FP16_MIN, HEADROOM, Finding, FindingKind
from trtlab.core.dtypes import FLOAT16
from trtlab.core.values import percent
from trtlab.frontends.onnx.graph import sources_of
from trtlab.judge.drift import Drift
from trtlab.models.flow import readers_of, upstream
from trtlab.models.survey import Survey
from trtlab.models.tracing import Trace

_JUMP = 4  # an error that grows this many times in one node starts there
_FLUSHED = 0.01  # the share of values that must have become zero
_MAGNIFY_A_ZERO = frozenset({"Div", "Log", "Pow", "Reciprocal", "Sqrt"})


class Onsets:
    """`limits` has the error that each output may have. `blamed` are nodes that are known to be wrong."""

    def __init__(
        self, graph: onnx.GraphProto, survey: Survey, trace: Trace, limits: dict[str, float], blamed: set[str]
    ):
        self._graph, self._survey, self._trace, self._limits, self._blamed = graph, survey, trace, limits, blamed
        self._drifts = trace.tensors
        self._producers = {name: node for node in graph.node for name in node.output}
        self._readers = readers_of(graph)
        self._failing = [name for name, drift in trace.outputs.items() if drift.exceeds(limits[name])]
        self._suspect = upstream(graph, self._failing)

    def findings(self) -> list[Finding]:
        found = [finding for name in self._producers for finding in self._at(name)]
        for output in self._failing:
            causes = self._blamed | {finding.node for finding in found if finding.fails}
            before = upstream(self._graph, [output]) & self._producers.keys()
            if not any(self._producers[name].name in causes for name in before):
                found.append(self._behind(output, before))
        return found

    def _inputs(self, name: str) -> list[str]:
        """The nearest followed tensors that it is computed from."""
        found, pending, seen = [], list(sources_of(self._producers[name])), set()
        while pending:
            source = pending.pop(0)
            if source in self._drifts or source in self._trace.misshapen:
                found.append(source)
            elif source in self._producers and source not in seen:
                pending += sources_of(self._producers[source])
            seen.add(source)
        return found

    def _finding(self, kind: FindingKind, name: str, message: str) -> Finding:
        return Finding(kind, self._producers[name].name, message)

    def _in_fp16(self, name: str) -> float:
        """Its truth's peak, if it must fit fp16."""
        seen = self._survey.tensors.get(name)
        return self._drifts[name].peak if name in self._drifts and seen and seen.dtype == FLOAT16 else 0.0

    def _at(self, name: str) -> Iterator[Finding]:
        """What starts in this tensor, however many others start elsewhere."""
        if name in self._trace.misshapen:
            if name in self._suspect and not any(source in self._trace.misshapen for source in self._inputs(name)):
                yield self._finding(FindingKind.WRONG, name, self._trace.misshapen[name])
            return
        if name not in self._drifts:
            return
        drift, peak = self._drifts[name], self._in_fp16(name)
        if drift.is_finite and peak * HEADROOM <= FP16_MAX:
            return
        inputs = self._inputs(name)
        before = max(map(self._in_fp16, inputs), default=0)
        if peak > FP16_MAX >= before:
            message = f"its values reach {peak:.3g}, beyond fp16's {FP16_MAX:.0f}"
            if self._harms(name):
                yield self._finding(FindingKind.OVERFLOW, name, message)
            else:
                yield self._finding(FindingKind.HEADROOM, name, f"{message}, although that does no harm here")
        elif drift.is_finite:
            if before * HEADROOM <= FP16_MAX:
                message = f"its values reach {peak:.3g}, so {FP16_MAX / peak:.2g} times as much would overflow fp16"
                yield self._finding(FindingKind.HEADROOM, name, message)
        elif self._is_first_non_finite(name, inputs) and self._harms(name):
            yield self._non_finite(name)

    def _is_first_non_finite(self, name: str, inputs: list[str]) -> bool:
        if not all(self._drifts.get(source, Drift(nans=1)).is_finite for source in inputs):
            return False
        earlier = upstream(self._graph, [name]) - {name}
        return all(self._drifts[tensor].is_finite for tensor in earlier & self._drifts.keys())

    def _harms(self, name: str) -> bool:
        """Whether its infinities or NaNs reach a failing output, or leave an error where they end."""
        if name not in self._suspect:
            return False
        limit, pending, seen = min(self._limits[output] for output in self._failing), [name], {name}
        while pending:
            tensor = pending.pop()
            drift = self._drifts.get(tensor)
            if tensor in self._failing or (drift and drift.is_finite and drift.error > limit):
                return True
            if drift is None or not drift.is_finite or tensor == name:
                following = {output for node in self._readers.get(tensor, ()) for output in node.output} - seen
                seen |= following
                pending += following
        return False

    def _non_finite(self, name: str) -> Finding:
        drift, node = self._drifts[name], self._producers[name]
        what = "NaN" if drift.nans else "infinite"
        if flushed := self._first_flushed(name):
            return self._underflow(flushed, f"so {node.name} gives values that are {what}")
        message = f"{drift.nans or drift.infinities:,} of its values are {what}, and the truth's are not"
        if masks := self._overflowing(upstream(self._graph, [name])):
            message += f"; {masks[-1]} has turned a huge mask value into infinity"
        return self._finding(FindingKind.NAN if drift.nans else FindingKind.OVERFLOW, name, message)

    def _overflowing(self, tensors: set[str]) -> list[str]:
        """The nodes that give one of these tensors and overflowed in the survey, in the graph's order."""
        overflows = self._survey.overflows
        return [node.name for node in self._graph.node if node.name in overflows and tensors & {*node.output}]

    def _first_flushed(self, name: str) -> str | None:
        """Where the zeros come from that this tensor divides by, or has itself."""
        if self._drifts[name].flushed < _FLUSHED and self._producers[name].op_type not in _MAGNIFY_A_ZERO:
            return None
        found = name if self._drifts[name].flushed >= _FLUSHED else None
        while earlier := [
            source for source in self._inputs(name) if self._drifts.get(source, Drift()).flushed >= _FLUSHED
        ]:
            found = name = earlier[-1]
        # Larger values become zero by cancelling.
        return found if found and self._in_fp16(found) and self._drifts[found].flushed_peak < FP16_MIN else None

    def _underflow(self, name: str, effect: str) -> Finding:
        drift, dtype = self._drifts[name], self._survey.tensors[name].dtype.name
        return self._finding(
            FindingKind.UNDERFLOW, name, f"{percent(drift.flushed)} of its values become zero in {dtype}, {effect}"
        )

    def _behind(self, output: str, before: set[str]) -> Finding:
        """Walks back from a failing output, always to the input that is furthest off."""
        drift, limit = self._trace.outputs[output], self._limits[output]
        how = f"is off by {percent(drift.error)}, where {percent(limit)} is allowed"
        effect = f"the output {output} {how if drift.is_finite else 'is not finite, and the truth is'}"
        if output in self._trace.misshapen:
            return Finding(FindingKind.WRONG, None, f"the output {output}: {self._trace.misshapen[output]}")
        overflowing = self._overflowing(before)
        if not drift.is_finite and overflowing:
            return Finding(FindingKind.OVERFLOW, overflowing[0], f"a huge constant becomes infinite, so {effect}")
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
        if flushed := self._first_flushed(name):
            return self._underflow(flushed, f"so {effect}")
        growth = f"from {percent(start)} to {percent(end)}" if math.isfinite(end) else "to infinity"
        story = f"the error jumps here {growth}" if jumps else f"the error builds up, and most here, {growth}"
        has_halves = any(seen.dtype.itemsize == 2 for tensor in before if (seen := self._survey.tensors.get(tensor)))
        return self._finding(
            FindingKind.DRIFT if has_halves or not jumps else FindingKind.WRONG, name, f"{story}; {effect}"
        )

    def _error(self, name: str) -> float:
        return self._drifts.get(name, Drift()).severity
