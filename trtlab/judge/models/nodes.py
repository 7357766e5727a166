"""Findings from the cases in which each distinct node was judged alone."""

from collections.abc import Iterable, Iterator, Sequence

from trtlab.core.facts import fact, find
from trtlab.core.findings import KIND_OF, Finding, FindingKind
from trtlab.core.graph import NodeGraph
from trtlab.core.model import Survey
from trtlab.core.outcome import Outcome
from trtlab.core.status import Reason, Status


def findings_of_nodes(outcomes: Sequence[Outcome], graph: NodeGraph, survey: Survey) -> list[Finding]:
    """A loop or branch is not blamed for a wrong node within it."""
    found = list(_each_alone(outcomes, graph, survey))
    wrong = {finding.node for finding in found if finding.kind is FindingKind.WRONG}
    holding = {
        name for name in wrong if name in graph.named and any(node.name in wrong for node in graph.named[name].inner)
    }
    return [finding for finding in found if finding.node not in holding]


def _each_alone(outcomes: Sequence[Outcome], graph: NodeGraph, survey: Survey) -> Iterator[Finding]:
    """What a node makes of NaN or infinity is left to the trace, which knows where they come from."""
    spoilt = {name for name, seen in survey.tensors.items() if not seen.is_finite}
    given_non_finite = {node.name for node in graph.nodes if spoilt.intersection(node.inputs)}
    for outcome in outcomes:
        verdict = outcome.verdict
        kind = KIND_OF.get(verdict.status)
        if kind is None or verdict.reason is Reason.LOST_ACCURACY:  # the trace tells whether that matters
            continue
        if verdict.status in (Status.MISMATCH, Status.DISPUTED) and outcome.case.node in given_non_finite:
            continue
        facts = (fact("runtimes_disagree"), *verdict.facts) if verdict.status is Status.DISPUTED else verdict.facts
        for node in outcome.case.nodes:
            yield Finding(
                FindingKind.INEXACT if outcome.is_slightly_off else kind, node, facts, outcome.op, own_verdict=verdict
            )


def with_failures_to_run(alone: list[Finding], failures: Iterable[Finding], has_usable_point: bool) -> list[Finding]:
    """A node that is invalid alone is malformed, unless other sizes or values would mend it."""
    invalid = {finding.node: finding for finding in alone if finding.kind is FindingKind.MALFORMED}
    hopeless = {
        node for node, finding in invalid.items() if find(finding.facts, "type_conflict") and not has_usable_point
    }
    failures = [failure for failure in failures if failure.node not in hopeless]
    sized = [invalid[failure.node] for failure in failures if failure.node in invalid]
    return [*failures, *(finding for finding in alone if finding not in sized)]
