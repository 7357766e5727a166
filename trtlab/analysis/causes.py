"""A run's failures by cause. A cause is one fault: the cases that one fix would turn green."""

import math
import string
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trtlab.analysis.rules import MAX_TERMS, Rule, branches, covering_rules
from trtlab.analysis.splitting import Splitter, look_of
from trtlab.analysis.terms import FAR_FETCHED, Cases, Column, Term, mask_of, members
from trtlab.analysis.titles import commonest_look, title_of
from trtlab.core.environment import DEPTHS
from trtlab.core.errors import unknown
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES, SILENT_FAULTS, STATUSES, Pattern, Reason, Stage, Status
from trtlab.core.values import label
from trtlab.core.verdict import signature_of
from trtlab.space.conditions import Clause, Condition
from trtlab.space.quantities import parameters_behind
from trtlab.store.known import KnownIssue, issues_of_findings, likely_reason
from trtlab.store.notes import CauseKey
from trtlab.store.table import Table

_ENOUGH_CASES = 5
_MAX_RIVALS = 12
_WITH_A_COMPLAINT = (Status.REJECTED, Status.BUILD_FAILED, Status.RUN_FAILED)
_COMPARED = {Status.UNCHECKED, Status.DISPUTED, Status.PASSED, *SILENT_FAULTS}
# For a failure at some stage, the statuses which show that a case got through that stage.
_GOT_THROUGH = {
    Status.REJECTED: {Status.BUILD_FAILED, Status.RUN_FAILED, *_COMPARED},
    Status.BUILD_FAILED: {Status.RUN_FAILED, *_COMPARED},
    Status.WRONG_SHAPE: {Status.MISMATCH, Status.PASSED},
    Status.MISMATCH: {Status.PASSED},
}


@dataclass(frozen=True, eq=False)
class Cause:
    letter: str
    title: str
    rule: Condition
    cases: list[Outcome]  # the smallest example first
    covered: int  # how many of them the rule holds for
    passing: int  # the cases that got through the stage at which these fail
    passing_covered: int
    doubt: str  # why the sample is too thin to tell, if it is
    rivals: tuple[Condition, ...]  # other rules that fit about as well
    place: int = 0  # among the causes of its op

    @property
    def example(self) -> Outcome:
        return self.cases[0]

    @property
    def op(self) -> str:
        return self.example.op

    @property
    def status(self) -> str:
        return self.example.status

    @property
    def key(self) -> CauseKey:
        return CauseKey(f"{self.op} {self.status}", self.title, str(self.rule))

    @property
    def caution(self) -> str:
        """Words to follow the rule, wherever there is no room for its doubt in full."""
        return " (thin evidence)" if self.doubt and self.rule.clauses else ""

    @property
    def is_silent(self) -> bool:
        return self.status in SILENT_FAULTS

    @property
    def known(self) -> str | None:
        return self.example.known if all(outcome.known for outcome in self.cases) else None

    @property
    def parameters(self) -> list[str]:
        """Those that the rule depends on."""
        names = (name for clause in self.rule.clauses for name in clause.names)
        return list(
            dict.fromkeys(parameter for name in names for parameter in parameters_behind(name, self.example.config))
        )


class Causes(list[Cause]):
    @cached_property
    def by_case(self) -> dict[int, Cause]:
        return {outcome.id: cause for cause in self for outcome in cause.cases}

    def named(self, letter: str) -> Cause:
        for cause in self:
            if cause.letter == str(letter).upper():
                return cause
        raise unknown("cause", letter, [cause.letter for cause in self])


_FOUND: weakref.WeakKeyDictionary[Table, Causes] = weakref.WeakKeyDictionary()


def causes_of(table: Table) -> Causes:
    """The worst status first, and within one the commonest cause. A filter leaves letters and rules as they are."""
    if table not in _FOUND:
        _FOUND[table] = _narrowed(causes_of(table.unfiltered), table) if table.unfiltered else _find(table)
    return _FOUND[table]


def _narrowed(causes: Causes, table: Table) -> Causes:
    kept = ((cause, table.select(filter(table.has, (outcome.id for outcome in cause.cases)))) for cause in causes)
    return Causes(
        replace(cause, cases=cases, covered=sum(cause.rule.holds_for(outcome.case.parameters) for outcome in cases))
        for cause, cases in kept
        if cases
    )


def grouped(table: Table, outcomes: Iterable[Outcome]) -> list[tuple[Cause | None, list[Outcome]]]:
    """Some of a run's cases by cause, the smallest first. Those that did not fail go by op, converter and status."""
    causes, wanted = causes_of(table), {outcome.id: outcome for outcome in outcomes}
    groups: list[tuple[Cause | None, list[Outcome]]] = [
        (cause, cases) for cause in causes if (cases := [outcome for outcome in cause.cases if outcome.id in wanted])
    ]
    rest: dict[tuple[str, ...], list[Outcome]] = {}
    for outcome in sorted((outcome for outcome in wanted.values() if outcome.id not in causes.by_case), key=plainness):
        rest.setdefault((outcome.op, outcome.config["converter"], outcome.status), []).append(outcome)
    return groups + [(None, cases) for cases in rest.values()]


def issues_of(cause: Cause) -> list[KnownIssue]:
    """The known issues that cover a cause. Where its cases share a pattern or a complaint, they cover no other."""
    if cause.example.findings:
        return issues_of_findings(cause.example)
    patterns = {outcome.pattern for outcome in cause.cases}
    pattern = patterns.pop() if len(patterns) == 1 else None
    reason = likely_reason(cause.example)
    return [KnownIssue(reason, cause.op, str(cause.rule), cause.status, cause.title, pattern, _shared_complaint(cause))]


def _shared_complaint(cause: Cause) -> str:
    """What all the messages say. They are read anew, as a saved signature may be an earlier release's."""
    if cause.status not in _WITH_A_COMPLAINT:
        return ""
    complaints = {signature_of(outcome.message) for outcome in cause.cases}
    return complaints.pop() if len(complaints) == 1 else ""


def way_of_failing(outcome: Outcome) -> tuple[object, ...]:
    """Cases that differ in this never have one cause."""
    verdict = outcome.verdict
    if verdict.status is Status.MISMATCH:
        return verdict.status, outcome.pattern == Pattern.ROUNDING, outcome.blame
    return (
        verdict.reason,
        verdict.stage,
        outcome.blame,
        "" if verdict.reason is Reason.OUTPUT_SHAPE else verdict.signature,
    )


def _find(table: Table) -> Causes:
    subjects: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in table.outcomes:
        if outcome.status != Status.INVALID and not (outcome.change or outcome.case.is_model or outcome.is_harmless):
            subjects.setdefault((outcome.op, outcome.config["converter"]), []).append(outcome)
    names_converter = len({converter for _, converter in subjects}) > 1
    found = [
        cause
        for peers in subjects.values()
        if any(outcome.status in FAILURES for outcome in peers)
        for cause in _OpCases(table, peers, names_converter).causes()
    ]
    found.sort(
        key=lambda cause: (STATUSES.index(cause.status), -len(cause.cases), cause.op, str(cause.rule), cause.title)
    )
    if (model := table.model) and model.is_fault and not model.change:
        found.insert(0, Cause("", title_of([model]), Condition(((),)), [model], 1, 0, 0, "", ()))
    places: Counter[str] = Counter()
    causes = Causes()
    for number, cause in enumerate(found):
        causes.append(replace(cause, letter=_letter(number), place=places[cause.op]))
        places[cause.op] += 1
    return causes


def _letter(number: int) -> str:
    """A to Z, then AA."""
    first, last = divmod(number, 26)
    return (_letter(first - 1) if first else "") + string.ascii_uppercase[last]


class _OpCases:
    """The valid cases of one op through one converter."""

    def __init__(self, table: Table, peers: list[Outcome], names_converter: bool) -> None:
        self._peers, first = peers, peers[0]
        self._ways = Column.of(way_of_failing(outcome) for outcome in peers)
        self._statuses = Column.of(outcome.status for outcome in peers)
        scope = table.scan_of(first).scope
        if first.case.is_op:
            axes: Iterable[str] = [
                *scope.grids.get(first.op, ()),
                *(name for name in table.axes if name in first.config),
            ]
        else:
            axes = [name for outcome in peers for name in outcome.case.node_attributes or ()]
        self._cases = Cases([outcome.case.parameters for outcome in peers], dict.fromkeys(axes), self._ways.codes)
        self._terms = self._cases.terms()
        self._always = (Clause("converter", "==", first.config["converter"]),) if names_converter else ()
        self._is_sample = scope.grid_size is None or bool(scope.sample and scope.sample < scope.grid_size)

    def causes(self) -> Iterator[Cause]:
        for code in range(len(self._ways.values)):
            failing = mask_of(self._ways.codes == code)
            first = self._peers[members(failing & -failing)[0]]
            if first.status not in FAILURES:
                continue
            passing = self._got_through(first)
            # A refusal's own words tell its fault from others. A silent fault has none.
            is_silent = first.status in SILENT_FAULTS
            for cases in Splitter(self._peers, self._terms, failing, passing).faults() if is_silent else [failing]:
                yield self._cause(cases, passing, failing & ~cases)

    def _got_through(self, failure: Outcome) -> int:
        statuses = _GOT_THROUGH.get(failure.verdict.status, _COMPARED)
        flags = np.array([status in statuses for status in self._statuses.values])[self._statuses.codes]
        if failure.verdict.stage in (Stage.BUILDING, Stage.LOADING, Stage.RUNNING, Stage.TIMING):
            flags &= [DEPTHS.index(outcome.depth) >= DEPTHS.index(failure.depth) for outcome in self._peers]
        return mask_of(flags)

    def _cause(self, cases: int, passing: int, siblings: int) -> Cause:
        terms = [*self._terms, *self._among_seen_values(cases)]
        # Where nothing passes, only the other faults can show what this one needs.
        rules = covering_rules(terms, cases, passing or siblings)
        if passing and siblings and not siblings & ~rules[0].mask:
            rules = covering_rules(terms, cases, passing | siblings)
        chosen = self._in_alternatives(rules[0], cases, passing) or rules[:1]
        mask = 0
        for rule in chosen:
            mask |= rule.mask
        outcomes = [self._peers[index] for index in members(cases)]
        # The example should show this fault alone, and as most of its cases do.
        look = commonest_look(outcomes)
        outcomes.sort(key=lambda outcome: (look_of(outcome) != look, *plainness(outcome)))
        rivals = [rule for rule in rules[1:] if rule.misses <= rules[0].misses + 1][:_MAX_RIVALS]
        return Cause(
            "",
            title_of(outcomes),
            self._condition(chosen),
            outcomes,
            covered=(cases & mask).bit_count(),
            passing=passing.bit_count(),
            passing_covered=(passing & mask).bit_count(),
            doubt=self._doubt(chosen[0], rivals if len(chosen) == 1 else [], cases, passing),
            rivals=tuple(self._condition([rule]) for rule in rivals),
        )

    def _among_seen_values(self, cases: int) -> Iterator[Term]:
        """Such as `mode in [linear, cubic]`. Any two faults could be joined so, which is why this comes last."""
        indices = members(cases)
        for name in self._cases.axes:
            column = self._cases.column(name)
            seen = [column.values[code] for code in np.unique(column.codes[indices])]
            if (
                1 < len(seen) <= 3
                and len(seen) < len(column.values) - 1
                and not any(isinstance(value, list | dict) for value in seen)
            ):
                yield self._cases.term(Clause(name, "in", sorted(seen, key=label)), FAR_FETCHED)

    def _in_alternatives(self, single: Rule, cases: int, passing: int) -> list[Rule] | None:
        """A rule with `or`, where that is as short and fits far better."""
        if single.precision >= 0.9:
            return None
        rules = branches(self._terms, cases, passing, MAX_TERMS)
        most_terms = MAX_TERMS + 1 if single.precision < 0.5 else MAX_TERMS
        is_short = sum(len(rule.terms) for rule in rules) <= most_terms
        is_better = 4 * sum(rule.misses for rule in rules) < single.misses
        return rules if is_short and is_better and sum(rule.hits for rule in rules) == cases.bit_count() else None

    def _condition(self, rules: Sequence[Rule]) -> Condition:
        order = {name: place for place, name in enumerate(self._cases.axes)}

        def clauses(rule: Rule) -> list[Clause]:
            return sorted((term.clause for term in rule.terms), key=lambda clause: order.get(clause.name, len(order)))

        return Condition(tuple((*self._always, *clauses(rule)) for rule in rules))

    def _doubt(self, rule: Rule, rivals: list[Rule], cases: int, passing: int) -> str:
        if not passing:
            return "No case gets past this stage, so nothing tells which axes matter." if not rule.terms else ""
        if self._is_sample and min(cases.bit_count(), passing.bit_count()) < _ENOUGH_CASES:
            return "The sample is too thin to tell: it has few such cases. Scan more."
        judged = cases | passing
        for rival in rivals:
            is_as_good = rival.mask & judged == rule.mask & judged and rival.cost <= rule.cost + 0.25
            if is_as_good and self._parameters(rival) != self._parameters(rule):
                scanned = "sample" if self._is_sample else "grid"
                return f"The {scanned} is too thin to tell this rule from: {self._condition([rival])}."
        return ""

    def _parameters(self, rule: Rule) -> set[str]:
        config = self._peers[0].config
        return {
            parameter
            for term in rule.terms
            for name in term.clause.names
            for parameter in parameters_behind(name, config)
        }


def plainness(outcome: Outcome) -> tuple[bool, int, int, int, str]:
    """Orders cases whatever order their results arrived in."""
    config = outcome.config
    text, shape = repr(list(config.values())), config.get("input_shape") if outcome.case.is_op else None
    return (
        bool(config.get("dynamic")),
        sum(value is not None for value in config.values()),
        math.prod(shape or ()),
        len(text),
        text,
    )
