"""Findings from the run in which each distinct node was judged alone."""

from collections.abc import Iterator

import onnx

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.outcome import Outcome
from trtlab.core.status import Reason, Status
from trtlab.models.survey import Survey
from trtlab.runs.known import likely_reason

_KINDS = {
    Status.CRASHED: FindingKind.CRASHED,
    Status.TIMEOUT: FindingKind.CRASHED,
    Status.REJECTED: FindingKind.REJECTED,
    Status.BUILD_FAILED: FindingKind.BUILD_FAILED,
    Status.RUN_FAILED: FindingKind.RUN_FAILED,
    Status.WRONG_SHAPE: FindingKind.WRONG,
    Status.MISMATCH: FindingKind.WRONG,
    Status.DISPUTED: FindingKind.WRONG,  # whichever is right, TensorRT will not give what the truth does
    Status.INVALID: FindingKind.MALFORMED,
}


def findings_of_nodes(outcomes: list[Outcome], graph: onnx.GraphProto, survey: Survey) -> Iterator[Finding]:
    """What a node makes of NaN or infinity is left to the trace, which knows where they come from."""
    spoilt = {name for name, seen in survey.tensors.items() if not seen.is_finite}
    given_non_finite = {node.name for node in graph.node if spoilt.intersection(node.input)}
    for outcome in outcomes:
        kind = _KINDS.get(outcome.verdict.status)
        if kind is None or outcome.verdict.reason is Reason.LOST_ACCURACY:  # the trace tells whether that matters
            continue
        if outcome.status in (Status.MISMATCH, Status.DISPUTED) and outcome.case.node in given_non_finite:
            continue
        if outcome.status == Status.MISMATCH and likely_reason(outcome) == "accuracy":
            kind = FindingKind.INEXACT
        dispute = "the two runtimes disagree: " if outcome.status == Status.DISPUTED else ""
        for node in outcome.config["nodes"]:
            yield Finding(kind, node, dispute + outcome.message, outcome.op)
