"""What changes in a model's findings where a framework shares its nodes out between TensorRT and itself."""

from dataclasses import replace
from typing import Any

from trtlab.core.facts import fact, find
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.network import Partition
from trtlab.judge.models.tracing import Trace

_OF_A_CONVERTER = (FindingKind.WRONG, FindingKind.INEXACT)


def as_partitioned(alone: list[Finding], partition: Partition) -> list[Finding]:
    """What a converter makes of a node alone is no fault of a model in which the node stays in its framework."""
    kept = [
        finding
        for finding in alone
        if finding.node is None or finding.kind not in _OF_A_CONVERTER or finding.node in partition.converted
    ]
    if not partition.engines and not any(finding.is_fault for finding in kept):
        kept.append(Finding(FindingKind.UNCHECKED, None, (fact("nothing_converted"),)))
    return [*kept, *partition.findings]


def placed(found: list[Finding], suspects: list[Finding]) -> list[Finding]:
    """An engine that refuses its inputs names no node. A node that fails alone, or doesn't build, tells more."""
    others = [finding for finding in found if finding.node or finding.kind is not FindingKind.SHAPE]
    culprits = [finding for finding in (*others, *suspects) if finding.node and finding.is_fault]
    return [*others, *suspects] if culprits and len(others) < len(found) else found


def with_harmless_ranks(found: list[Finding], traces: list[Trace], limits: dict[str, float]) -> list[Finding]:
    """A scalar that has become a vector of one is mostly broadcast away. If all outputs are right, it is a warning."""
    is_right = bool(traces) and all(
        trace.outputs and not any(drift.exceeds(limits[name]) for name, drift in trace.outputs.items())
        for trace in traces
    )
    return [
        replace(finding, kind=FindingKind.INEXACT, remedies=(fact("harmless_rank"),))
        if is_right and _is_a_scalars(finding)
        else finding
        for finding in found
    ]


def _is_a_scalars(finding: Finding) -> bool:
    shapes = find(finding.facts, "output_shape")
    return shapes is not None and (shapes.fields["expected"], shapes.fields["actual"]) == ([], [1])


def merged(first: list[dict[str, Any]], later: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The lowered ops of two conversions. One that refuses a node never gets to those after it."""
    origins = {step["origin"] for step in first}
    return first + [step for step in later if step["origin"] not in origins]
