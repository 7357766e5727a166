"""A run's causes in words."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from trtlab.analysis.causes import Cause, causes_of, way_of_failing
from trtlab.analysis.coverage import Coverage, coverage_of
from trtlab.core.outcome import Outcome
from trtlab.core.values import first_few, label
from trtlab.faults.table import fault_behind
from trtlab.frontends.registry import find_op
from trtlab.space.settings import SETTINGS
from trtlab.store.table import Table

_MAX_FAULTS = 10
_MAX_GAPS, _MAX_OWN_LINES = 40, 6

Vary = Callable[[Outcome, str, Any], Outcome | None]


@dataclass(frozen=True)
class ExplainedCause:
    letter: str
    title: str
    op: str
    status: str
    message: str
    rule: str
    axes: list[str]
    cases: list[int]  # the smallest example first
    example: str
    failing_covered: int
    passing_covered: int
    passing: int
    doubt: str  # why the sample is too thin to tell, if it is
    ignored: list[str]  # attributes that change the reference's output but never the network
    known: str | None
    findings: list[str]  # of a whole model, which no rule explains
    fault: str  # the known fault that it matches, in words
    lines: list[str]  # of the converter, which only its cases run

    @property
    def coverage(self) -> str:
        return (
            f"covers {self.failing_covered} of {len(self.cases)} failing "
            f"and {self.passing_covered} of {self.passing} passing cases"
        )

    def __str__(self) -> str:
        if self.findings:
            return "\n    ".join(
                filter(None, [f"{self.letter}. {self.title}", *self.findings, self.known and f"Known, {self.known}"])
            )
        when = self.rule if self.rule == "always" else f"when {self.rule}"
        lines = [f"{self.letter}. {self.title}", f"{self.op}: {self.status} {when} ({self.coverage})", self.doubt]
        lines += [f"Smallest example, case {self.cases[0]}: {self.example}", self.message]
        lines += [self.fault]
        lines += [f"Only its cases run {', '.join(self.lines)}."] if self.lines else []
        lines += [
            f"The converter ignores {name}: it changes the reference's output but never the network."
            for name in self.ignored
        ]
        return "\n    ".join(filter(None, [*lines, self.known and f"Known, {self.known}"]))


class Explanation(list[ExplainedCause]):
    reached: list[str]  # lines of text on the converter's coverage

    def __repr__(self) -> str:
        return "\n".join([*(map(str, self) if self else ["No failures."]), *self.reached])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def explain(table: Table, vary: Vary | None = None, only: str | None = None) -> Explanation:
    """`vary` judges a case with one value changed. With it, ignored attributes are found in any sample.

    `only` is the letter of the one cause to explain.
    """
    by_op: dict[str, list[Outcome]] = {}
    for outcome in table.outcomes:
        by_op.setdefault(outcome.op, []).append(outcome)
    coverage = coverage_of(table.whole)
    explanation = Explanation(
        ExplainedCause(
            cause.letter,
            cause.title,
            cause.op,
            cause.status,
            cause.example.message,
            str(cause.rule),
            cause.parameters,
            [outcome.id for outcome in cause.cases],
            in_brief(cause.example),
            cause.covered,
            cause.passing_covered,
            cause.passing,
            cause.doubt,
            list(_ignored(table, cause, by_op[cause.op], vary)) if cause.is_silent else [],
            cause.known,
            _faults_in_words(cause.example),
            known_fault_of(table, cause),
            list(map(str, coverage.only_run_by(causes_of(table.whole).named(cause.letter).cases)[:_MAX_OWN_LINES])),
        )
        for cause in causes_of(table)
        if only in (None, cause.letter)
    )
    explanation.reached = coverage_lines(coverage_of(table))
    return explanation


def known_fault_of(table: Table, cause: Cause) -> str:
    """Empty where the table has none, or a converter of the user's may be at fault."""
    first = cause.example
    origin = table.scan_of(first).scope.user_ops.get(cause.op)
    is_users = (origin and origin.has_registrations) or table.scan_of(first).options.scripts
    fault = None if is_users or first.case.is_model else fault_behind([case.case for case in cause.cases], cause.status)
    return f"It matches a known {'refusal' if fault.group == 'refusal' else 'fault'}: {fault}" if fault else ""


def coverage_in_words(coverage: Coverage) -> str:
    """Empty where no converter is written in Python."""
    words = []
    if (percent := coverage.percent) is not None:
        whose = "your converter's" if coverage.judged[0].source.is_users else "Torch-TensorRT's converters'"
        words.append(f"The cases ran {math.floor(percent)} % of {whose} lines and branches.")
    if unjudged := coverage.unjudged:
        words.append(f"Only unchecked cases ran {first_few(unjudged, _MAX_GAPS)}.")
    if coverage.sourceless:
        words.append(
            f"What they ran of {', '.join(coverage.sourceless)} is NOT known: its source is not at hand, "
            "or was edited after it was imported."
        )
    if coverage.is_unmeasured:
        words.append("No line of the converter is known to have run.")
    return " ".join(words)


def coverage_lines(coverage: Coverage) -> list[str]:
    gaps = coverage.gaps
    if not gaps:
        return list(filter(None, [coverage_in_words(coverage)]))
    lines = [f"    {gap}: {textwrap.shorten(gap.code, 90, placeholder='...')}" for gap in gaps[:_MAX_GAPS]]
    more = [f"    and {len(gaps) - _MAX_GAPS:,} more"] if gaps[_MAX_GAPS:] else []
    return [f"{coverage_in_words(coverage)} Not reached:", *lines, *more]


def _faults_in_words(outcome: Outcome) -> list[str]:
    faults = [str(finding) for finding in outcome.findings if finding.is_fault]
    return faults[:_MAX_FAULTS] + ([f"and {len(faults) - _MAX_FAULTS:,} more"] if faults[_MAX_FAULTS:] else [])


def in_brief(outcome: Outcome) -> str:
    """A case by what is not at its default."""
    if not outcome.case.is_op:
        return f"node {outcome.case.node}" if outcome.case.node else "the whole model"
    op = find_op(outcome.op)
    defaults = op.defaults if op else {name: param.default for name, param in SETTINGS.items()}
    changed = {
        name: value for name, value in outcome.config.items() if value != defaults.get(name) or name == "input_shape"
    }
    return " ".join(f"{name}={label(value)}" for name, value in changed.items())


def _telling_twins(outcomes: list[Outcome], name: str) -> list[list[Outcome]]:
    """Groups of cases that differ only in one attribute, where that changes the reference's output."""
    twins: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.digests.network and outcome.digests.expected:
            twins.setdefault(repr(list((outcome.config | {name: None}).values())), []).append(outcome)
    return [group for group in twins.values() if len({outcome.digests.expected for outcome in group}) > 1]


def _suspects(alike: list[Outcome], name: str) -> list[Outcome]:
    """The cases whose network is also that of a case with another value of the attribute."""
    values: dict[str, list[Any]] = {}
    for outcome in alike:
        seen = values.setdefault(outcome.digests.network, [])
        if (value := outcome.config.get(name)) not in seen:
            seen.append(value)
    return [outcome for outcome in alike if values[outcome.digests.network][1:]]


def _ignored(table: Table, cause: Cause, peers: list[Outcome], vary: Vary | None) -> Iterator[str]:
    first = cause.example
    axes = table.scan_of(first).scope.grids.get(cause.op) or table.axes
    alike = [outcome for outcome in peers if outcome.config["converter"] == first.config["converter"]]
    for name in (name for name in axes if name in first.config and name not in (*SETTINGS, "input_shape")):
        probes = [vary(case, name, value) for case in cause.cases[:2] for value in axes[name][:8]] if vary else []
        cases = [*alike, *filter(None, probes)]
        # That few networks are shared rules most attributes out, far sooner than pairing all cases would.
        telling = _telling_twins(cases, name) if _telling_twins(_suspects(cases, name), name) else []
        explains = any(
            way_of_failing(outcome) == way_of_failing(first) and cause.rule.holds_for(outcome.config)
            for group in telling
            for outcome in group
        )
        if explains and all(len({outcome.digests.network for outcome in group}) == 1 for group in telling):
            yield name
