"""Which small changes to a converter a run's passing cases would notice, and the fewest cases that do."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trtlab.analysis.causes import plainness
from trtlab.analysis.coverage import coverage_of
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Mutation, Source
from trtlab.core.status import Status
from trtlab.reach.mutations import candidates_in
from trtlab.reach.outline import outline_of
from trtlab.store.table import Table

MAX_MUTANTS, MAX_MUTANTS_OF_A_FRAMEWORK = 1000, 100
_BATCHES = (2, 8, 32)  # most mutants fall to the first case

Notices = Callable[[Mutation, Sequence[Outcome]], list[bool]]
"""For each of some passing cases, whether it no longer passes with the converter so changed."""


@dataclass(frozen=True)
class Mutant:
    source: Source
    line: int
    change: str
    mutation: Mutation
    cases: list[Outcome]  # the passing ones that run its line


def _passes(outcome: Outcome) -> bool:
    """Mutants are judged by their layers, so those must have passed too."""
    return outcome.status == Status.PASSED and outcome.layers_status in (None, Status.PASSED)


def mutants_of(table: Table) -> list[Mutant]:
    """Those of the user's converters or, where they have none, of the framework's."""
    mutants = []
    for file in coverage_of(table).judged:
        source, outline = file.source, outline_of(file.source)
        for number, candidate in enumerate(candidates_in(outline.tree)):
            if (line := outline.statement_at(candidate.node.lineno)) in file.cases:
                cases = list(filter(_passes, file.cases[line]))
                mutants.append(
                    Mutant(source, line, candidate.words, Mutation(source.file, source.digest, number), cases)
                )
    return mutants


def some_of(mutants: list[Mutant], limit: int | None) -> list[Mutant]:
    """A seeded sample, in their order."""
    limit = limit or (MAX_MUTANTS if all(mutant.source.is_users for mutant in mutants) else MAX_MUTANTS_OF_A_FRAMEWORK)
    return [mutants[place] for place in sorted(random.Random(0).sample(range(len(mutants)), min(limit, len(mutants))))]


class SmallSuite:
    """Passing cases that run all that the run's passing cases do. It grows by each case that a mutant needs."""

    def __init__(self, table: Table) -> None:
        passing = sorted(
            (outcome for outcome in table.outcomes if _passes(outcome) and outcome.id in table.reaches), key=plainness
        )
        judged = {file.source for file in coverage_of(table).judged}
        plainest = {table.reaches[outcome.id]: outcome for outcome in reversed(passing)}
        arcs = {
            outcome: {(visit.source, arc) for visit in reach.visits if visit.source in judged for arc in visit.arcs}
            for reach, outcome in reversed(plainest.items())
        }
        left = set().union(*arcs.values())
        self.cases: list[Outcome] = []
        while left:
            self.cases.append(best := max(arcs, key=lambda outcome: len(arcs[outcome] & left)))
            left -= arcs[best]

    def catcher(self, mutant: Mutant, notices: Notices) -> Outcome | None:
        """A case that notices a mutant, from the suite if there is one. None if it survives them all."""
        reaching = set(mutant.cases)
        own = [case for case in self.cases if case in reaching]
        # Neighbours in a grid are much alike, and would notice the same.
        others = sorted(reaching.difference(own), key=lambda case: case.identity)
        for batch in itertools.chain(_in_batches(own), _in_batches(others)):
            if caught := list(itertools.compress(batch, notices(mutant.mutation, batch))):
                catcher = min(caught, key=plainness)
                self.cases += [] if catcher in own else [catcher]
                return catcher
        return None


def _in_batches(cases: list[Outcome]) -> Iterator[list[Outcome]]:
    pending = iter(cases)
    for size in itertools.chain(_BATCHES, itertools.repeat(4 * _BATCHES[-1])):
        if not (batch := list(itertools.islice(pending, size))):
            return
        yield batch
