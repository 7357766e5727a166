"""Failures grouped by cause."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from trtlab.judge.status import STATUSES
from trtlab.scanning.outcome import Outcome

_POINT = re.compile(r"^at the \w+ shape .*?: |^output \d+: ")
_SPECIFICS = re.compile(r"\[[^\]]*\]|\([^()]*\d[^()]*\)|\S*\d\S*")


def cause_of(outcome: Outcome) -> tuple[str, ...]:
    """Equal for cases that fail the same way: one status and, its numbers and names aside, one message."""
    # Of several complaints, the first is the one to fix first.
    message = _POINT.sub("", outcome.message).split("; ")[0]
    if outcome.status == "mismatch":
        message = "accuracy" if outcome.message.endswith("lost accuracy") else outcome.blame or ""
    if outcome.status in ("crashed", "timeout"):
        message = message.partition(": ")[0]
    return outcome.op, outcome.status, outcome.config["converter"], _SPECIFICS.sub("#", message)


@dataclass(frozen=True)
class Cause:
    cases: list[Outcome]

    @property
    def op(self) -> str:
        return self.cases[0].op

    @property
    def status(self) -> str:
        return self.cases[0].status

    @property
    def message(self) -> str:
        return self.cases[0].message


def group_by_cause(outcomes: Iterable[Outcome]) -> list[Cause]:
    """The worst status first, and within one the commonest cause."""
    groups: dict[tuple[str, ...], list[Outcome]] = {}
    # Results arrive in any order; sorting makes the first case of a cause the same on every run.
    for outcome in sorted(outcomes, key=_plainness):
        groups.setdefault(cause_of(outcome), []).append(outcome)
    causes = map(Cause, groups.values())
    return sorted(causes, key=lambda each: (STATUSES.index(each.status), -len(each.cases)))


def _plainness(outcome: Outcome) -> tuple[int, int, str]:
    text = repr(list(outcome.config.values()))
    return sum(value is not None for value in outcome.config.values()), len(text), text
