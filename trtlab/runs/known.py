"""Known issues: failures that are expected for now. Their cases still run, so a fix is noticed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import Config, encodable
from trtlab.core.verdict import signature_of
from trtlab.frontends.registry import find_op
from trtlab.space.conditions import Clause, exact_text, parse_condition
from trtlab.space.settings import BUILT_IN_CONVERTERS

ISSUE_REASONS = ("converter gap", "TensorRT limit", "accuracy")
_ACCURACY_RATIO = 10  # a mismatch within this many tolerances looks like lost accuracy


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
        """As copied from a message, or with its numbers and names blanked as a cause's are."""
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
    if outcome.status == Status.MISMATCH and (outcome.error or 0) < _ACCURACY_RATIO:
        return "accuracy"
    return "TensorRT limit" if outcome.status in (Status.BUILD_FAILED, Status.RUN_FAILED) else "converter gap"
