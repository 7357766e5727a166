"""From all that was seen of a model to one finding for each node, and the figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trtlab.core.dtypes import Feed, is_float, peak_of
from trtlab.core.facts import fact
from trtlab.core.findings import FP16_MAX, WARNINGS, Finding, FindingKind, ModelFigures, OutputError, Reading, gravity
from trtlab.core.graph import NodeGraph, Role
from trtlab.core.model import ModelParts, Point, Survey
from trtlab.judge.drift import Drift
from trtlab.judge.models.partners import selected_from
from trtlab.judge.models.tracing import Trace

# The remedy that a fact calls for, whatever the node.
_REMEDIES = {
    "local_functions": "fix_expands",
    "mask_overflows": "smaller_mask",
    "constant_overflows": "smaller_mask",
    "ties": "for_ties",
    "type_conflict": "stale_cast",
    "input_overflows": "scale_input",
    "engine_only": "long_sums_in_fp32",
    "rest_unbuilt": "mend_blockers",
    "never_finite": "give_real_inputs",
    "all_zero": "give_real_inputs",
    "mostly_hidden": "give_real_inputs",
    "constant_output": "give_real_inputs",
    "lost_in_rounding": "give_real_inputs",
    "output_lacking": "export_all_outputs",
    "more_behind": "mend_faults",
    "nodes_behind": "mend_or_refer",
    "against_lacks": "give_references",
    "pairs_unweighed": "give_references",
    "unpaired": "give_the_float_model",
    "drawn_quantization": "give_calibration_inputs",
    "nothing_converted": "lower_min_block_size",
    "would_overflow": "cast_with_care",
}
_WITHOUT_A_NODE = {FindingKind.DRIFT: "compare_weights", FindingKind.BUILD_FAILED: "try_another_tensorrt"}


def overflowing_inputs(graph: NodeGraph, points: list[Point], sets: Sequence[Feed]) -> Iterator[Finding]:
    """A model that is its own truth gets them rounded too, so that can't show this."""
    for point, given in zip(points, sets, strict=False):
        for name in (name for name in given if is_float(point.feed[name].dtype)):
            if (np.isinf(point.feed[name]) & np.isfinite(given[name])).any():
                sizes = {"peak": peak_of(given[name]), "dtype": point.feed[name].dtype.name}
                reader = next((node.name for node in graph.readers.get(name, ())), None)
                yield Finding(
                    FindingKind.OVERFLOW, reader, (fact("input_overflows", point=point.name, tensor=name, **sizes),)
                )


def uncompared_outputs(graph: NodeGraph, traces: list[Trace], found: list[Finding]) -> Iterator[Finding]:
    """A model must not pass with an output that was never compared, even if a known issue excuses the cause.

    Only a faulty node's own outputs leave nothing else unchecked.
    """
    faulty = {
        graph.owners[node] for finding in found if finding.is_fault for node in finding.nodes if node in graph.owners
    }
    missed = set(graph.outputs).difference(*(trace.outputs for trace in traces), *(node.outputs for node in faulty))
    blamed = {node.name for node in faulty}
    if not missed or any(finding.kind is FindingKind.UNCHECKED and finding.node not in blamed for finding in found):
        return
    facts = [fact("output_not_compared", output=min(missed))]
    givers = {node.name for node in graph.giving(missed)}
    if plugin := next((own for own in found if own.kind is FindingKind.PLUGIN and own.node in givers), None):
        yield replace(plugin, kind=FindingKind.UNCHECKED, facts=(*facts, fact("only_a_plugin")))
        return
    after = graph.downstream(name for node in faulty for name in node.outputs) & graph.upstream(missed)
    if hidden := [node.name for node in graph.giving(after) if node not in faulty]:
        cause = next(node for node in graph.giving(after) if node in faulty)
        facts.append(fact("nodes_behind", count=len(hidden), first=hidden[0], node=cause.name))
    yield Finding(FindingKind.UNCHECKED, None, tuple(facts))


def ordered(findings: list[Finding], graph: NodeGraph) -> list[Finding]:
    """Failures first, and along the model. A node keeps its gravest finding, which gets its operator."""
    depths = {member.name: depth for depth, node in enumerate(graph.nodes) for member in (node, *node.inner)}
    gravest: dict[object, Finding] = {}
    for finding in sorted(findings, key=gravity):
        node = graph.named.get(finding.node or "")
        at_any_point = (finding.kind, *(told for told in finding.facts if told.code != "at_point"))
        placed = (
            replace(finding, node=node.name, op=node.op, module=node.module, source=node.source)
            if node
            else replace(finding, node=None, op=None)
        )
        gravest.setdefault(placed.node or at_any_point, _with_general_remedy(placed))
    return sorted(
        gravest.values(),
        key=lambda finding: (not finding.fails, finding.kind in WARNINGS, depths.get(finding.node or "", len(depths))),
    )


def _with_general_remedy(finding: Finding) -> Finding:
    codes = [_REMEDIES[told.code] for told in finding.facts if told.code in _REMEDIES]
    if finding.node is None and finding.kind in _WITHOUT_A_NODE:
        codes.append(_WITHOUT_A_NODE[finding.kind])
    return replace(finding, remedies=finding.remedies or tuple(map(fact, codes[:1])))


def figures_of(graph: NodeGraph, parts: ModelParts, traces: list[Trace], limits: dict[str, float]) -> ModelFigures:
    outputs = []
    for name in dict.fromkeys(name for name in (*graph.outputs, *selected_from(graph, graph)) if name in limits):
        drifts = [own[name] for trace in traces for own in (trace.outputs, trace.engine_outputs) if name in own]
        outputs.append(_with_winners(output_error(name, drifts, limits[name]), traces))
    return ModelFigures(tuple(outputs), tuple(_readings(graph, parts.survey, traces)), tuple(map(str, parts.points)))


def output_error(name: str, drifts: list[Drift], limit: float) -> OutputError:
    error = max(drift.error if drift.is_finite else np.inf for drift in drifts)
    part = max(drifts, key=lambda drift: drift.part_error).part
    return OutputError(name, error, limit, part.error, part.limit) if part else OutputError(name, error, limit)


def _with_winners(output: OutputError, traces: list[Trace]) -> OutputError:
    changed = rows = 0
    for trace in traces:
        drift = trace.engine_outputs.get(output.name) or trace.outputs.get(output.name)
        if drift and drift.changed_winners is not None and output.name in trace.expected:
            changed += drift.changed_winners
            rows += math.prod(trace.expected[output.name].shape[:-1])
    return replace(output, changed_winners=changed, rows=rows) if rows else output


def overflows_if_cast(graph: NodeGraph, survey: Survey, masks: set[str]) -> Iterator[Finding]:
    """For a model that is all fp32, the first node whose values fp16 could not hold."""
    if any(seen.dtype.itemsize == 2 and is_float(seen.dtype) for seen in survey.tensors.values()):
        return
    peaks = {name: survey.tensors[name].peak for name in (graph.data - masks) & survey.tensors.keys()}
    large = {name for name, peak in peaks.items() if peak > FP16_MAX}
    for node in graph.giving(large)[:1]:
        peak = max(peaks[name] for name in large.intersection(node.outputs))
        yield Finding(FindingKind.HEADROOM, node.name, (fact("would_overflow", peak=peak),))


def _readings(graph: NodeGraph, survey: Survey, traces: list[Trace]) -> Iterator[Reading]:
    for node in (node for node in graph.nodes if node.role is not Role.CONSTANT):
        for name in node.outputs[:1]:
            drifts = [trace.tensors[name] for trace in traces if name in trace.tensors]
            if (seen := survey.tensors.get(name)) and is_float(seen.dtype) and (drifts or not traces):
                error = max((drift.error if drift.is_finite else np.inf for drift in drifts), default=None)
                peak = max((drift.peak for drift in drifts), default=seen.peak)
                yield Reading(node.name, node.op, seen.dtype.name, error, peak, node.role is Role.MOVES)
