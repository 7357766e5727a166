"""What is tried on a converter in Python beyond a run's own cases: probes for new paths, and mutants."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.explain import coverage_in_words
from trtlab.analysis.mutants import Mutant, SmallSuite, mutants_of, some_of
from trtlab.analysis.reaching.search import reaching_cases
from trtlab.core.case import Case
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Mutation
from trtlab.core.status import Status
from trtlab.execution.trials import trials
from trtlab.execution.user_code import UserCode
from trtlab.execution.workers.watching import redraw_seconds
from trtlab.store.table import Table


def cases_for_new_paths(
    table: Table, code: UserCode, count: int, workers: int | None = None, client: Any = None
) -> list[Case]:
    """Empty where no converter is written in Python."""
    measured = [outcome for outcome in table.outcomes if outcome.id in table.reaches]
    if not measured:
        return []
    options = table.options_of(measured[-1])
    with trials(code.task(table.store.cases(measured[-1:])[0], options), workers, client) as try_all:

        def probe(cases: Sequence[Case]) -> list[Outcome]:
            answers = try_all([replace(code.task(case, options), is_probe=True) for case in cases])
            return [answer for answer in answers if isinstance(answer, Outcome)]

        return reaching_cases(table, count, probe)


def hunt_mutants(
    table: Table,
    code: UserCode,
    limit: int | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> tuple[list[tuple[Mutant, Outcome | None]], list[Outcome]]:
    """Each mutant with the case that caught it, and a small suite that keeps the coverage and catches them too."""
    from tqdm.auto import tqdm  # imports ipywidgets in a notebook

    coverage = coverage_of(table)
    if not coverage.files:
        raise UsageError(
            coverage_in_words(coverage) or "this needs a converter that is written in Python, and this run has none"
        )
    every, suite = mutants_of(table), SmallSuite(table)
    mutants = some_of(every, limit)
    if len(mutants) < len(every) and limit is None:
        warnings.warn(f"Only {len(mutants):,} of the {len(every):,} mutants are tried.", stacklevel=3)
    measured = [outcome for outcome in table.outcomes if outcome.id in table.reaches]
    code = code.renewed()  # what a mutant leaves in a cache must not reach a later scan
    cases = dict(zip(measured, table.store.cases(measured), strict=True))
    tasks = {
        outcome: replace(code.task(case, table.options_of(outcome)), earlier=outcome) for outcome, case in cases.items()
    }
    with trials(tasks[measured[-1]], workers, client) as try_all:

        def notices(mutation: Mutation, outcomes: Sequence[Outcome]) -> list[bool]:
            answers = try_all([replace(tasks[outcome], mutation=mutation) for outcome in outcomes])
            return [
                isinstance(answer, Outcome) and answer.status not in (Status.PASSED, Status.DISPUTED)
                for answer in answers
            ]

        bar = tqdm(mutants, desc="mutants", unit="mutant", disable=not progress, mininterval=redraw_seconds())
        return [(mutant, suite.catcher(mutant, notices)) for mutant in bar], suite.cases
