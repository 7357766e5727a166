"""Known issues: failures that are expected for now. Their cases still run, so a fix is noticed."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.findings import PRECISION_FAULTS, Finding
from trtlab.core.outcome import Accuracy, Outcome
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import Config, encodable
from trtlab.core.verdict import signature_of
from trtlab.frontends.registry import find_op
from trtlab.space.conditions import Clause, exact_text, parse_condition
from trtlab.space.settings import BUILT_IN_CONVERTERS

HARMLESS = "no fault of the model starts at this node"
ISSUE_REASONS = ("converter gap", "TensorRT limit", "accuracy")


@dataclass(frozen=True)
class KnownIssue:
    reason: str
    op: str | None = None
    when: str = ""
    status: str | None = None
    note: str = ""
    pattern: str | None = None
    message: str = ""  # words of the failure's own

    @property
    def title(self) -> str:
        return f"{self.reason}: {self.note}" if self.note else self.reason

    @property
    def where(self) -> str:
        return f"{self.op or 'any op'} where {' '.join(self.when.split()) or 'always'} ({self.title})"

    def _applies(self, outcome: Outcome) -> bool:
        return self.op in (None, outcome.op) and parse_condition(self.when).holds_for(_parameters(outcome))

    def covers(self, outcome: Outcome) -> bool:
        fails_so = outcome.status in ({self.status} if self.status else FAILURES) and self.pattern in (
            None,
            outcome.pattern,
        )
        return fails_so and self._is_worded_so(outcome) and self._applies(outcome)

    def _is_worded_so(self, outcome: Outcome) -> bool:
        """Whether a message holds the words, as they are or with numbers and names blanked as in a cause."""
        return self.message in outcome.message or self.message in signature_of(outcome.message)

    def is_stale(self, outcomes: list[Outcome]) -> bool:
        """Some of its cases pass, and none fails as it says. With no such case, the run can't tell."""
        mine = [outcome for outcome in outcomes if self._applies(outcome)]
        return any(outcome.status == Status.PASSED for outcome in mine) and not any(map(self.covers, mine))

    def toml(self) -> str:
        # A JSON string is a TOML string, but for DEL.
        texts = {name: json.dumps(encodable(value), ensure_ascii=False) for name, value in vars(self).items() if value}
        return "\n".join(["[[issue]]", *(f"{name} = {text}" for name, text in texts.items()), ""]).replace("\x7f", "")


def _parameters(outcome: Outcome) -> Config:
    """An attribute of its operator that a model's node lacks is unset."""
    op = None if outcome.case.is_op else find_op(outcome.op)
    return dict.fromkeys(op.params) | outcome.case.parameters if op else outcome.case.parameters


def folded(op: str) -> str:
    """Equal for the spellings of one name."""
    return op.strip().lower().replace("_", "")


def compared_words(clause: Clause) -> list[str]:
    values = clause.value if clause.sign == "in" else [clause.value] if clause.sign in ("==", "!=") else []
    return [value for value in values if isinstance(value, str)]


def stray_words(issues: Iterable[KnownIssue], outcomes: list[Outcome]) -> list[str]:
    """A sentence on each name that may be a slip. None is refused, as one file may serve several runs."""
    ops = {outcome.op for outcome in outcomes}
    converters = {*BUILT_IN_CONVERTERS, *(outcome.config["converter"].lower() for outcome in outcomes)}
    said = []
    for issue in issues:
        if issue.op is None or issue.op in ops:
            clauses = [clause for clause in parse_condition(issue.when).clauses if clause.name == "converter"]
            strays = [word for clause in clauses for word in compared_words(clause) if word.lower() not in converters]
            said += [f"A known issue names the converter {word}, which is not in this run." for word in strays]
        elif twins := sorted(op for op in ops if folded(op) == folded(issue.op)):
            said.append(f"A known issue names {issue.op}, which is another op than this run's {twins[0]}.")
        elif not find_op(issue.op):
            said.append(f"A known issue names {issue.op}, which is neither one of trtlab's ops nor in this run.")
    return list(dict.fromkeys(said))


def issue_of_case(outcome: Outcome, axes: Iterable[str]) -> KnownIssue:
    """The issue that covers just this failing case."""
    config, op = outcome.config, find_op(outcome.op)
    if outcome.case.is_op:
        names = [name for name in config if name in axes or config[name] != (op.defaults.get(name) if op else None)]
    else:
        names = ["node"]
    when = exact_text({name: config[name] for name in names})
    return KnownIssue(likely_reason(outcome), outcome.op, when, outcome.status, outcome.message)


def likely_reason(outcome: Outcome) -> str:
    if outcome.is_slightly_off:
        return "accuracy"
    return "TensorRT limit" if outcome.status in (Status.BUILD_FAILED, Status.RUN_FAILED) else "converter gap"


def finding_outcomes(model: Outcome, nodes: Iterable[Outcome]) -> dict[int, Outcome]:
    """By position: each fault of a model as a failing case of its node, which is how a known issue sees it."""
    configs = {node: outcome.config for outcome in nodes for node in outcome.case.nodes}
    found = {}
    for position, finding in enumerate(model.findings):
        if finding.is_fault:
            is_disputed = finding.verdict.status is Status.DISPUTED
            verdict = (replace(finding, own_verdict=None) if is_disputed else finding).verdict
            config = configs.get(finding.node or "", model.config | {"attributes": {}}) | {"node": finding.node}
            case = Case(Subject(Kind.NODE, finding.op or model.op), config)
            found[position] = replace(model, case=case, verdict=verdict, findings=())
    return found


def marked(outcomes: list[Outcome], issues: list[KnownIssue], excuses_nodes: bool) -> list[Outcome]:
    """The outcomes with the failures that the issues cover marked as known, and no others.

    In an audit the model's findings decide: a node's own failure counts only as far as the finding at that node does.
    With `excuses_nodes`, one that led to no finding does not count at all.
    """

    def title_for(outcome: Outcome) -> str | None:
        return next((issue.title for issue in issues if issue.covers(outcome)), None)

    model = next((outcome for outcome in outcomes if outcome.case.is_model), None)
    faults: dict[str | None, Finding] = {}
    if model:
        titles = {position: title_for(outcome) for position, outcome in finding_outcomes(model, outcomes).items()}
        findings = tuple(
            replace(finding, known=titles.get(position)) for position, finding in enumerate(model.findings)
        )
        model = replace(model, findings=findings, known=_shared_title(list(titles.values())))
        faults = {finding.node: finding for finding in findings if finding.is_fault}

    def mark(outcome: Outcome) -> Outcome:
        if model and outcome.case.is_model:
            return model
        if outcome.status not in FAILURES:
            return outcome
        known, is_harmless = title_for(outcome), False
        if model and outcome.scan <= model.scan:
            if own := [faults[node].known for node in outcome.case.nodes if node in faults]:
                known = _shared_title(own)
            elif excuses_nodes:
                known, is_harmless = known or HARMLESS, True
        return (
            outcome
            if (known, is_harmless) == (outcome.known, outcome.is_harmless)
            else replace(outcome, known=known, is_harmless=is_harmless)
        )

    return list(map(mark, outcomes))


def _shared_title(titles: list[str | None]) -> str | None:
    """Set only if a known issue covers every one of some findings."""
    return titles[0] if titles and all(titles) else None


def issues_of_findings(model: Outcome) -> list[KnownIssue]:
    """An issue for each fault of a model. None is so wide that it would cover the fault of another model."""
    issues = []
    for position, outcome in finding_outcomes(model, ()).items():
        finding = model.findings[position]
        if outcome.status in FAILURES:
            reason = (
                "accuracy"
                if finding.kind in PRECISION_FAULTS
                else likely_reason(replace(outcome, accuracy=Accuracy(math.inf)))
            )
            words = "" if finding.node else signature_of(finding.message)
            issues.append(
                KnownIssue(
                    reason, outcome.op, exact_text({"node": finding.node}), outcome.status, finding.title, message=words
                )
            )
    return issues
