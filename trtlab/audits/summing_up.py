"""From all that an audit's steps found to one finding for each node, and the figures."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from trtlab.core.audit import WARNINGS, Finding, FindingKind, OutputError, Reading
from trtlab.core.dtypes import is_float
from trtlab.frontends.onnx.graph import all_nodes, bodies
from trtlab.models.survey import Survey
from trtlab.models.tracing import Traces


def unless_sized(failures: Iterator[Finding], alone: list[Finding], usable: int) -> list[Finding]:
    """A node that is invalid alone is malformed, unless other sizes or values would mend it. Then it leaves `alone`."""
    invalid = {finding.node: finding for finding in alone if finding.kind is FindingKind.MALFORMED}
    kept = []
    for failure in failures:
        malformed = invalid.get(failure.node)
        if malformed and not usable and "type" in malformed.message:
            continue
        if malformed in alone:
            alone.remove(malformed)
        kept.append(failure)
    return kept


def gaps(graph: onnx.GraphProto, survey: Survey, traces: Traces, found: list[Finding]) -> Iterator[Finding]:
    """What keeps a model from passing although nothing is wrong with it."""
    names = [value.name for value in graph.output]
    for place, failures in enumerate(survey.failures):
        for node in failures.keys() - survey.objections(place).keys():
            yield Finding(FindingKind.UNCHECKED, node, f"there is no truth for it: {failures[node]}")
    advice = "Give real inputs."
    for name in (name for name in names if any(name in trace.undefined for trace in traces.by_point)):
        yield Finding(
            FindingKind.UNCHECKED, None, f"the output {name} has no finite value, in the truth too", advice=advice
        )
    if traces.by_point and all(trace.empty >= set(names) for trace in traces.by_point):
        yield Finding(
            FindingKind.UNCHECKED, None, "every output is zero in the truth, so a pass proves nothing", advice=advice
        )
    compared = {name for trace in traces.by_point for name in trace.outputs}
    if not compared >= set(names) and all(finding.kind in WARNINGS for finding in found):
        yield Finding(FindingKind.UNCHECKED, None, f"the output {min(set(names) - compared)} could not be compared")


def ordered(findings: list[Finding], graph: onnx.GraphProto) -> list[Finding]:
    """Failures first, and along the model. A node keeps its gravest finding."""
    depths = {node.name: depth for depth, node in enumerate(graph.node)}
    depths |= {inner.name: depths[node.name] for node in graph.node for body in bodies(node) for inner in body.node}
    names = {node.name for node in all_nodes(graph)}
    gravest: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: list(FindingKind).index(finding.kind)):
        placed = finding if finding.node in names else replace(finding, node=None)
        gravest.setdefault(
            placed.node or f"{placed.kind} {placed.message.partition('), ')[2] or placed.message}", placed
        )
    return sorted(
        gravest.values(),
        key=lambda finding: (not finding.fails, finding.kind in WARNINGS, depths.get(finding.node or "", len(depths))),
    )


def output_errors(graph: onnx.GraphProto, traces: Traces, limits: dict[str, float]) -> Iterator[OutputError]:
    for name in dict.fromkeys(value.name for value in graph.output if value.name in limits):
        drifts = [
            by_output[name]
            for trace in traces.by_point
            for by_output in (trace.outputs, trace.engine_outputs)
            if name in by_output
        ]
        yield OutputError(name, max(drift.severity for drift in drifts), limits[name])


def readings(graph: onnx.GraphProto, survey: Survey, traces: Traces) -> Iterator[Reading]:
    for node in (node for node in graph.node if node.op_type != "Constant"):
        for name in node.output[:1]:
            drifts = [trace.tensors[name] for trace in traces.by_point if name in trace.tensors]
            if (seen := survey.tensors.get(name)) and is_float(seen.dtype) and (drifts or not traces.by_point):
                error = max((drift.severity for drift in drifts), default=None)
                peak = max((drift.peak for drift in drifts), default=seen.peak)
                yield Reading(node.name, node.op_type, seen.dtype.name, error, peak)
