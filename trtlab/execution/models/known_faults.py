"""What the table of known faults tells of a model's findings."""

from collections.abc import Sequence
from dataclasses import replace

from trtlab.core.facts import fact
from trtlab.core.findings import Finding
from trtlab.core.outcome import Outcome
from trtlab.faults.table import fault_behind


def with_known_fault(finding: Finding, nodes_alone: Sequence[Outcome], is_framework: bool) -> Finding:
    """Adds why its node fails, where nothing else has told that. A framework's own remedies never do."""
    if not finding.is_fault or (finding.remedies and not is_framework):
        return finding
    alone = next((outcome for outcome in nodes_alone if finding.node in outcome.case.nodes), None)
    if not alone or not (fault := fault_behind([alone.case], alone.status)):
        return finding
    remedy = fact("workaround", text=fault.workaround) if fault.workaround else fact(f"for_{finding.kind}")
    cause = fact("tool_does", tool=fault.tool, fault=fault.reason)
    return replace(finding, remedies=(cause, *(finding.remedies or [remedy])))
