"""Failures grouped by cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from trtlab.core.outcome import Outcome
from trtlab.core.status import STATUSES


def cause_of(outcome: Outcome) -> tuple[str, ...]:
    """Equal for cases that fail the same way."""
    verdict = outcome.verdict
    return outcome.op, outcome.case.settings.converter, verdict.reason, verdict.signature, outcome.blame or ""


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
