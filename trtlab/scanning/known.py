"""Known issues: failures that are expected for now. Their cases still run, so a fix is noticed."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from trtlab.errors import UsageError, unknown
from trtlab.judge.status import FAILURES
from trtlab.ops.params import plain
from trtlab.ops.registry import get_op, op_names
from trtlab.scanning.conditions import Clause, Condition, parse_condition
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.store import Note, latest_mark
from trtlab.scanning.toml_file import read_toml

REASONS = ("converter gap", "TensorRT limit", "accuracy")
_ACCURACY_RATIO = 10  # a mismatch within this many tolerances looks like lost accuracy
KnownSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class KnownIssue:
    reason: str
    op: str | None = None
    when: str = ""
    status: str | None = None
    note: str = ""

    @property
    def title(self) -> str:
        return f"{self.reason}: {self.note}" if self.note else self.reason

    @property
    def where(self) -> str:
        return f"{self.op or 'any op'} where {parse_condition(self.when)} ({self.title})"

    def _applies(self, outcome: Outcome) -> bool:
        if self.op not in (None, outcome.op):
            return False
        return parse_condition(self.when).holds_for(outcome.parameters)

    def covers(self, outcome: Outcome) -> bool:
        return outcome.status in ({self.status} if self.status else FAILURES) and self._applies(outcome)

    def is_stale(self, outcomes: list[Outcome]) -> bool:
        """Some of its cases pass, and none fails as it says. With no such case, the run can't tell."""
        mine = [each for each in outcomes if self._applies(each)]
        return any(each.status == "passed" for each in mine) and not any(map(self.covers, mine))

    def toml(self) -> str:
        # A JSON string is a TOML string, but for DEL.
        pairs = [
            (name, json.dumps(value, ensure_ascii=False).replace("\x7f", ""))
            for name, value in vars(self).items()
            if value
        ]
        return "\n".join(["[[issue]]", *(f"{name} = {value}" for name, value in pairs), ""])


def read_known(source: KnownSource | None) -> list[KnownIssue]:
    """From a TOML file of [[issue]] tables, or from such tables as dicts. Raises UsageError."""
    if not isinstance(source, str | os.PathLike):
        return [_issue(each) for each in ([source] if isinstance(source, Mapping) else source or ())]
    document = read_toml(source)
    try:
        for key in document.keys() - {"issue"}:
            raise unknown("table", key, ["issue"])
        return read_known(document.get("issue", []))
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def _word(what: str, value: Any, valid: Iterable[str]) -> str:
    for each in valid:
        if each.lower().replace("_", " ") == str(value).lower().replace("_", " "):
            return each
    raise unknown(what, value, valid)


def _issue(given: Any) -> KnownIssue:
    names = [each.name for each in fields(KnownIssue)]
    if not isinstance(given, Mapping):
        raise UsageError(f"a known issue is a table with the keys {', '.join(names)}")
    for key in given.keys() - set(names):
        raise unknown("key of a known issue", key, names)
    if "reason" not in given:
        raise UsageError(f"a known issue needs a reason: {', '.join(REASONS)}")
    when = given.get("when", "")
    if isinstance(when, Mapping):
        when = str(Condition((tuple(Clause(name, "==", plain(value)) for name, value in when.items()),)))
    condition, op = parse_condition(str(when)), given.get("op")
    if op in op_names():
        _check_words(op, condition)
    elif op and str(op)[:1].isupper() and get_close_matches(str(op), op_names(), cutoff=0.8):
        raise unknown("op", op, op_names())  # any other may be a user's op, or a custom node
    status = given.get("status") and _word("status of a failure", given["status"], sorted(FAILURES))
    return KnownIssue(_word("reason", given["reason"], REASONS), op, str(when), status, str(given.get("note", "")))


def _check_words(op: str, condition: Condition) -> None:
    """A misspelt name or value would match nothing, silently."""
    for clause in (
        each for clauses in condition.alternatives for each in clauses if each.name not in ("node", "dims", "freeze")
    ):
        param = get_op(op).param(clause.name)
        if param.choices and clause.name != "converter":
            for value in clause.value if clause.sign == "in" else [clause.value]:
                param.parse(clause.name, value)


def issues_from_marks(outcomes: list[Outcome], notes: dict[int, list[Note]], axes: Iterable[str]) -> list[KnownIssue]:
    """An issue for each failing case that is marked bug or expected, covering just that case."""
    issues = []
    for outcome in outcomes:
        own = notes.get(outcome.id, [])
        if outcome.status not in FAILURES or latest_mark(own) not in ("bug", "expected"):
            continue
        config = outcome.config
        if "node" in config:
            names = ["node"]
        else:
            defaults = get_op(outcome.op).defaults if outcome.op in op_names() else {}
            names = [name for name in config if name in axes or config[name] != defaults.get(name)]
        when = Condition((tuple(Clause(name, "==", config[name]) for name in names),))
        is_accuracy = outcome.status == "mismatch" and (outcome.error or 0) < _ACCURACY_RATIO
        reason = "accuracy" if is_accuracy else "TensorRT limit" if "failed" in outcome.status else "converter gap"
        text = next((note.text for note in reversed(own) if note.text), outcome.message)
        issues.append(KnownIssue(reason, outcome.op, str(when), outcome.status, text))
    return issues
