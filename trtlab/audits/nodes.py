"""Findings from the run in which each distinct node was judged alone."""

from collections.abc import Iterator

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.outcome import Outcome
from trtlab.core.status import Reason, Status
from trtlab.runs.known import likely_reason

_KINDS = {
    Status.CRASHED: FindingKind.CRASHED,
    Status.TIMEOUT: FindingKind.CRASHED,
    Status.REJECTED: FindingKind.REJECTED,
    Status.BUILD_FAILED: FindingKind.BUILD_FAILED,
    Status.RUN_FAILED: FindingKind.RUN_FAILED,
    Status.WRONG_SHAPE: FindingKind.WRONG,
    Status.MISMATCH: FindingKind.WRONG,
    Status.INVALID: FindingKind.MALFORMED,
}


def findings_of_nodes(outcomes: list[Outcome]) -> Iterator[Finding]:
    for outcome in outcomes:
        kind = _KINDS.get(outcome.verdict.status)
        if kind is None or outcome.verdict.reason is Reason.LOST_ACCURACY:  # the trace tells whether that matters
            continue
        if kind is FindingKind.WRONG and likely_reason(outcome) == "accuracy":
            kind = FindingKind.INEXACT
        for node in outcome.config["nodes"]:
            yield Finding(kind, node, outcome.message, outcome.op)
