"""Telling apart the faults among cases that fail silently with one status.

Each branch of the rule that covers them starts as a fault of its own. A branch is split where some of its cases
show one exact symptom under a rule of their own, and branches are joined where they look like pieces of one fault.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from trtlab.analysis.rules import Rule, branches, covering_rules
from trtlab.analysis.terms import Term, members
from trtlab.core.outcome import Outcome
from trtlab.core.status import Pattern

_MAX_BRANCHES = 10
_FITS_WELL = 0.75  # the share of the cases under a rule that fail
_FITS_AT_ALL = 0.25
_FITS_CLOSELY = 0.85
_TWO_PLAIN_TERMS = 2.35
_CASES_FOR_TWO_TERMS = 4  # fewer fit some pair of terms by chance
_BITS_PER_TERM = 5
_KINSHIP = 0.4
_ALIKE = 0.3  # the share of their cases that two parts must have alike
_VAGUE_PATTERNS = (Pattern.OTHER, Pattern.EDGES, Pattern.PERMUTED)
PATTERNS_WITH_A_FIGURE = (Pattern.SCALED, Pattern.OFFSET)


def look_of(outcome: Outcome) -> str:
    """How the output is wrong, without the figures; empty where it has too few values to show."""
    symptom = outcome.verdict.symptom
    return outcome.verdict.signature if symptom is None else "" if symptom.is_vague else symptom.pattern


@dataclass(eq=False)
class _Share:
    cases: int
    rule: Rule  # the branch that it grew from
    apart_from: int = 0  # the cases of its branch that have another symptom


class Splitter:
    def __init__(self, peers: Sequence[Outcome], terms: Sequence[Term], failing: int, passing: int) -> None:
        self._peers, self._terms, self._failing, self._passing = peers, terms, failing, passing
        self._rules = cache(lambda cases: covering_rules(terms, cases, passing))
        self._profile = cache(self._count)

    def faults(self) -> list[int]:
        """The cases of each."""
        rules = branches(self._terms, self._failing, self._passing, _MAX_BRANCHES)
        parts = [piece for part in self._shared_out(rules) for piece in self._split_by_symptom(part)]
        while kin := [pair for pair in itertools.combinations(parts, 2) if self._are_kin(*pair)]:
            first, second = min(kin, key=lambda pair: self._price_of_joining(*pair))
            cases = first.cases | second.cases
            parts = [part for part in parts if part not in (first, second)]
            parts.append(_Share(cases, self._covering(cases), first.apart_from | second.apart_from))
        return [part.cases for part in parts]

    def _covering(self, cases: int) -> Rule:
        return self._rules(cases)[0]

    def _outcomes(self, cases: int) -> list[Outcome]:
        return [self._peers[index] for index in members(cases)]

    def _shared_out(self, rules: list[Rule]) -> list[_Share]:
        """A case that several rules cover, or none, goes to the one whose own cases it is most like."""
        parts = []
        for rule in rules:
            exclusive = self._failing & rule.mask
            for other in rules:
                if other is not rule:
                    exclusive &= ~other.mask
            parts.append(_Share(exclusive, rule))
        # A rule that has no case to itself keeps those that no earlier rule covers.
        taken = 0
        for part in parts:
            part.cases = part.cases or self._failing & part.rule.mask & ~taken & ~sum(other.cases for other in parts)
            taken |= part.rule.mask
        parts = [part for part in parts if part.cases]
        profiles = [
            Counter(key for outcome in self._outcomes(part.cases) for key in _evidence(outcome)) for part in parts
        ]
        sizes = [part.cases.bit_count() for part in parts]
        for index in members(self._failing & ~sum(part.cases for part in parts)):
            covering = [number for number, part in enumerate(parts) if part.rule.mask >> index & 1] or range(len(parts))
            keys = _evidence(self._peers[index])
            likeness = {number: sum(profiles[number][key] for key in keys) / sizes[number] for number in covering}
            # Short of a clear difference, the broader rule has it.
            likeliest = next(number for number in covering if likeness[number] > max(likeness.values()) - 0.75)
            parts[likeliest].cases |= 1 << index
        return parts

    def _split_by_symptom(self, part: _Share) -> list[_Share]:
        """One fault often shows several patterns, so it takes an exact symptom and an exact rule to make two."""
        by_symptom: dict[object, int] = {}
        telling = 0
        for index in members(part.cases):
            if look_of(self._peers[index]):
                symptom = _exact_symptom(self._peers[index])
                by_symptom[symptom] = by_symptom.get(symptom, 0) | 1 << index
                telling |= 1 << index
        by_symptom.pop(None, None)
        for showing in sorted(by_symptom.values(), key=int.bit_count, reverse=True)[:3]:
            rest, vague = telling & ~showing, part.cases & ~telling
            if not rest or not self._differ_in_kind(showing, rest):
                continue
            if rule := self._exact_rule(showing, rest):
                showing |= vague & rule.mask
            elif rule := self._exact_rule(rest, showing):
                showing |= vague & ~rule.mask
            else:
                continue
            rest = part.cases & ~showing
            return [
                _Share(showing, part.rule, part.apart_from | rest),
                *self._split_by_symptom(_Share(rest, part.rule, part.apart_from | showing)),
            ]
        return [part]

    def _differ_in_kind(self, showing: int, rest: int) -> bool:
        """A fault that scales by one factor here and by others there, or moves values less neatly, is still one."""
        pattern = self._outcomes(showing)[0].pattern
        others = Counter(outcome.pattern for outcome in self._outcomes(rest))
        alike = others[pattern]
        if pattern not in PATTERNS_WITH_A_FIGURE:
            alike += sum(others[vague] for vague in _VAGUE_PATTERNS)
        return 2 * alike < others.total()

    def _exact_rule(self, cases: int, others: int) -> Rule | None:
        """One that is short enough to be no coincidence: few cases can be told from others by almost anything."""
        rule = covering_rules(self._terms, cases, others)[0]
        total = (cases | others).bit_count()
        ways = math.lgamma(total + 1) - math.lgamma(rule.hits + 1) - math.lgamma(total - rule.hits + 1)
        is_telling = 2 * ways >= len(rule.terms) * math.log(len(self._terms) + 1)
        return rule if not rule.misses and len(rule.terms) <= 2 and is_telling else None

    def _bits(self, cases: int) -> float:
        """What it takes to say which cases these are: their rule, and which of the cases under it fail."""
        rule = self._covering(cases)
        judged = rule.hits + rule.misses
        return _BITS_PER_TERM * rule.cost + sum(
            count * math.log2(judged / count) for count in (rule.hits, rule.misses) if count
        )

    def _price_of_joining(self, first: _Share, second: _Share) -> tuple[bool, float]:
        """The cheapest join comes first, so that pieces find their own fault before a neighbouring one."""
        bits = self._bits(first.cases | second.cases) - self._bits(first.cases) - self._bits(second.cases)
        return not self._are_alike(first, second), bits

    def _are_alike(self, first: _Share, second: _Share) -> bool:
        (looks, layers), (other_looks, other_layers) = self._profile(first.cases), self._profile(second.cases)
        return _overlap(looks, other_looks) >= _ALIKE and _overlap(layers, other_layers) >= _ALIKE

    def _are_kin(self, first: _Share, second: _Share) -> bool:
        """Whether two parts could well be one fault."""
        if first.apart_from & second.cases or second.apart_from & first.cases:
            return False
        is_alike = self._are_alike(first, second)
        if is_alike and _differ_in_one_value(first.rule, second.rule):
            return True
        larger, smaller = sorted((first.cases, second.cases), key=int.bit_count, reverse=True)
        shared = self._covering(larger | smaller)
        if not shared.terms:
            return False
        if is_alike and any(map(_names_a_family, self._rules(larger | smaller)[:3])):
            return True
        if not smaller & ~self._covering(larger).mask and self._covering(larger).terms:
            return True  # whatever the larger part needs, the smaller one has too
        if self._stands_alone(larger) and self._stands_alone(smaller):
            return (
                self._stands_alone(larger | smaller)
                and shared.precision >= _FITS_CLOSELY
                and (is_alike or not larger & ~self._covering(smaller).mask)
            )
        if shared.precision < _FITS_AT_ALL:
            return False
        # Enough of what singles out the broader of the two must be true of both.
        broader = min(self._rarity(self._covering(cases)) for cases in (larger, smaller))
        return self._rarity(shared) >= broader * (_KINSHIP if is_alike else 1.5 * _KINSHIP)

    def _stands_alone(self, cases: int) -> bool:
        """They have a short and plain rule that fits well, so they are no mere corner of another fault."""
        rules = [rule for rule in self._rules(cases) if len(rule.terms) == 1 or rule.hits >= _CASES_FOR_TWO_TERMS]
        return any(rule.terms and rule.precision >= _FITS_WELL and rule.cost < _TWO_PLAIN_TERMS for rule in rules)

    def _count(self, cases: int) -> tuple[Counter[str], Counter[str]]:
        outcomes = self._outcomes(cases)
        return Counter(filter(None, map(look_of, outcomes))), Counter(outcome.digests.layers for outcome in outcomes)

    def _rarity(self, rule: Rule) -> float:
        judged = self._failing | self._passing
        return math.log(judged.bit_count() / (judged & rule.mask).bit_count())


def _names_a_family(rule: Rule) -> bool:
    """Such as SAME_UPPER and SAME_LOWER, with something else in common."""
    return len(rule.terms) > 1 and any(term.clause.sign == "in" for term in rule.terms)


def _evidence(outcome: Outcome) -> tuple[object, ...]:
    return look_of(outcome), outcome.verdict.symptom, ("layers", outcome.digests.layers)


def _exact_symptom(outcome: Outcome) -> object:
    """None for one that says little: "all zeros" is what many faults come to in some corner."""
    symptom = outcome.verdict.symptom
    if symptom is None or symptom.pattern in _VAGUE_PATTERNS or symptom.detail == "all zeros":
        return None
    return symptom if symptom.pattern in PATTERNS_WITH_A_FIGURE else symptom.pattern


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    if not (first and second):
        return 1
    return sum(min(first[key] / first.total(), second[key] / second.total()) for key in first)


def _differ_in_one_value(first: Rule, second: Rule) -> bool:
    clauses = [{str(term.clause): term.clause for term in rule.terms} for rule in (first, second)]
    unshared = [
        [clause for text, clause in side.items() if text not in other] for side, other in (clauses, clauses[::-1])
    ]
    return (
        all(len(side) == 1 and side[0].sign in ("==", "in") for side in unshared)
        and unshared[0][0].name == unshared[1][0].name
    )
