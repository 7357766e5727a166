"""Finding short conjunctions of terms that set failing cases apart from passing ones."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from trtlab.analysis.terms import Term

MAX_TERMS = 3
_BEAM = 10
_PASSING_WEIGHT = 4  # a passing case counts this much more against a rule than a failing one for it


@dataclass(frozen=True, eq=False)
class Rule:
    terms: tuple[Term, ...]
    mask: int
    hits: int  # how many of the failing cases it covers
    misses: int  # and how many of the passing ones

    @property
    def cost(self) -> float:
        return sum(term.cost for term in self.terms)

    @property
    def precision(self) -> float:
        return self.hits / (self.hits + self.misses)


def _search(terms: Sequence[Term], failing: int, passing: int, price: float) -> list[Rule]:
    """Finds rules by a beam search, best first. Each term must improve a rule by the share `price`."""

    def merit(rule: Rule) -> float:
        return rule.hits * rule.hits / (rule.hits + _PASSING_WEIGHT * rule.misses) * (1 - price * rule.cost)

    beam = [Rule((), -1, failing.bit_count(), passing.bit_count())]
    found = list(beam)
    for _ in range(MAX_TERMS):
        grown: dict[frozenset[Term], Rule] = {}
        for rule in (rule for rule in beam if rule.misses):
            bad, good = failing & rule.mask, passing & rule.mask
            for term in terms:
                misses = (good & term.mask).bit_count()
                if misses < rule.misses and (hits := (bad & term.mask).bit_count()):
                    chosen = (*rule.terms, term)
                    grown.setdefault(frozenset(chosen), Rule(chosen, rule.mask & term.mask, hits, misses))
        # One that keeps nearly all failures may need a further term before it looks good.
        promising = heapq.nlargest(
            _BEAM // 2, grown.values(), lambda rule: rule.hits * rule.precision**0.3 * (1 - price * rule.cost)
        )
        beam = list(dict.fromkeys(heapq.nlargest(_BEAM, grown.values(), merit) + promising))
        found += beam
    return sorted(found, key=merit, reverse=True)


def branches(terms: Sequence[Term], failing: int, passing: int, most: int) -> list[Rule]:
    """Rules that together cover the failing cases, each as free of passing ones as a short rule can be."""
    rules: list[Rule] = []
    left = failing
    while left and len(rules) < most:
        rules.append(_search(terms, left, passing, price=0.05)[0])
        left &= ~rules[-1].mask
    return rules


def covering_rules(terms: Sequence[Term], failing: int, passing: int) -> list[Rule]:
    """Rules that hold for every failing case, best first."""
    necessary = [term for term in terms if not failing & ~term.mask]
    return _search(necessary, failing, passing, price=0.1)
