"""An audit's verdict, under the known issues of its run."""

from dataclasses import dataclass, replace
from functools import cached_property

from trtlab.core.audit import REASON_OF, Examination, Finding, FindingKind
from trtlab.core.case import Case, Kind, Subject
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES, Stage
from trtlab.core.values import Config
from trtlab.core.verdict import Verdict
from trtlab.runs.known import KnownIssue
from trtlab.runs.table import Table


@dataclass(frozen=True)
class Group:
    """Findings that say the same of several nodes."""

    first: Finding
    others: list[Finding]


@dataclass(frozen=True, eq=False)
class Standing:
    table: Table

    @property
    def examination(self) -> Examination:
        if (examination := self.table.examination) is None:
            raise UsageError(f"the run of {self.table.title} holds no audit")
        return examination

    @cached_property
    def cases(self) -> dict[str, Outcome]:
        """For each node, the single-op case that stands for it."""
        return {node: outcome for outcome in self.table.whole.outcomes for node in outcome.config["nodes"]}

    def _as_an_outcome(self, finding: Finding) -> Outcome | None:
        if finding.kind not in REASON_OF or not self.cases:
            return None
        verdict, outcome = Verdict(REASON_OF[finding.kind], Stage.COMPARING), self.cases.get(finding.node or "")
        if outcome is None:
            other = next(iter(self.cases.values()))
            config: Config = other.config | {"node": finding.node, "attributes": {}}
            return replace(other, verdict=verdict, case=Case(Subject(Kind.NODE, finding.op or ""), config))
        is_its_own = outcome.status in FAILURES and finding.message.endswith(outcome.message)
        case = replace(outcome.case, config=outcome.config | {"node": finding.node})
        return replace(outcome, case=case, verdict=outcome.verdict if is_its_own else verdict)

    def _covering(self, finding: Finding) -> list[KnownIssue]:
        outcome = self._as_an_outcome(finding)
        return [issue for issue in self.table.issues if outcome and issue.covers(outcome)]

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            replace(finding, known=next((issue.title for issue in self._covering(finding)), None))
            for finding in self.examination.findings
        ]

    @cached_property
    def groups(self) -> list[Group]:
        alike: dict[object, list[Finding]] = {}
        for finding in self.findings:
            key = (finding.kind, finding.op, finding.advice, finding.known) if finding.node else finding
            alike.setdefault(key, []).append(finding)
        return [Group(first, others) for first, *others in alike.values()]

    @property
    def status(self) -> str:
        if any(finding.fails for finding in self.findings):
            return "failed"
        return "unchecked" if any(finding.kind is FindingKind.UNCHECKED for finding in self.findings) else "passed"

    @property
    def notes(self) -> list[str]:
        in_use = [issue for finding in self.examination.findings for issue in self._covering(finding)]
        stale = [issue for issue in self.table.stale_issues if issue not in in_use]
        return [*self.examination.notes, *(f"Stale known issue, as nothing fails so: {issue.where}" for issue in stale)]
