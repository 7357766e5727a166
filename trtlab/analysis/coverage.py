"""Which lines and branches of a run's converters its cases ran, and which they never reached."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from trtlab.core.outcome import Outcome
from trtlab.core.reach import Arc, Source, Visit
from trtlab.core.status import Status
from trtlab.reach.outline import Function, outline_of
from trtlab.store.table import Table


@dataclass(frozen=True)
class Gap:
    """Lines in a row that no case ran or, if `towards` is set, a way out of a line that no case took."""

    source: Source
    first: int
    last: int
    towards: int | None = None  # a line, or a negative number for leaving the function

    @property
    def place(self) -> str:
        return f"{self.source.name}:{self.first}"

    def __str__(self) -> str:
        if self.towards is not None:
            return (
                f"{self.place} never {'leaves its function' if self.towards < 0 else f'goes on to line {self.towards}'}"
            )
        return self.place + (f"-{self.last}" if self.last > self.first else "")

    @property
    def code(self) -> str:
        return self.source.text.split("\n")[self.first - 1].strip()


class FileCoverage:
    def __init__(self, source: Source, visits: dict[Visit, list[Outcome]], functions_of: Iterable[Visit]) -> None:
        """`functions_of` are the visits of the unfiltered run, which tell the functions that count."""
        self.source, outline = source, outline_of(source)
        ran = set().union(*(outline.lines(visit.arcs) for visit in functions_of))
        self.functions: list[Function] = outline.functions(ran, set().union(*(visit.named for visit in functions_of)))
        self.cases: dict[int, list[Outcome]] = {
            line: [] for function in self.functions for line in sorted(function.lines)
        }
        self.branches = {arc for function in self.functions for arc in function.branches}
        self.taken: set[Arc] = set()
        for visit, outcomes in visits.items():
            self.taken |= self.branches & outline.arcs(visit.arcs)
            for line in self.cases.keys() & outline.lines(visit.arcs):
                self.cases[line] += outcomes

    @property
    def reached(self) -> int:
        return sum(map(bool, self.cases.values())) + len(self.taken)

    @property
    def total(self) -> int:
        return len(self.cases) + len(self.branches)

    @cached_property
    def untaken(self) -> list[Arc]:
        """The ways out of lines that did run."""
        return sorted(arc for arc in self.branches - self.taken if self.cases[arc[0]])

    @cached_property
    def gaps(self) -> list[Gap]:
        gaps = [Gap(self.source, *span) for span in self.spans(line for line, cases in self.cases.items() if not cases)]
        # A way into lines that never ran says nothing more.
        gaps += [Gap(self.source, line, line, to) for line, to in self.untaken if self.cases.get(to, True)]
        return sorted(gaps, key=lambda gap: gap.first)

    def spans(self, lines: Iterable[int]) -> Iterator[tuple[int, int]]:
        """The first and last of each run of these lines, with no other statement between them."""
        wanted = set(lines)
        for function in self.functions:
            for is_wanted, group in itertools.groupby(sorted(function.lines), wanted.__contains__):
                if is_wanted:
                    members = list(group)
                    yield members[0], members[-1]


class Coverage:
    """A run's coverage. It has no files where no converter is written in Python."""

    def __init__(self, table: Table) -> None:
        visits: dict[Source, dict[Visit, list[Outcome]]] = {}
        for outcome in table.outcomes:
            for visit in table.reaches[outcome.id].visits if outcome.id in table.reaches else ():
                visits.setdefault(visit.source, {}).setdefault(visit, []).append(outcome)
        # A filter by op shows that op's converters. Any other leaves the same functions in view.
        scope = table.whole.where({"op": table.filters["op"]}) if "op" in table.filters else table.whole
        in_scope: dict[Source, set[Visit]] = {}
        for visit in (visit for reach in set(scope.reaches.values()) for visit in reach.visits):
            in_scope.setdefault(visit.source, set()).add(visit)
        files = (FileCoverage(source, visits.get(source, {}), members) for source, members in in_scope.items())
        self.files = sorted(
            (file for file in files if file.total), key=lambda file: (not file.source.is_users, file.source.name)
        )
        self.sourceless = sorted({reach.sourceless for reach in table.reaches.values()} - {""})
        self.is_unmeasured = not self.files and not self.sourceless and table.has_python_converters

    @property
    def judged(self) -> list[FileCoverage]:
        """The user's own files or, where they have none, the framework's."""
        return [file for file in self.files if file.source.is_users] or self.files

    @property
    def percent(self) -> float | None:
        """The share of lines and branches that ran, as coverage.py counts it."""
        total = sum(file.total for file in self.judged)
        return 100 * sum(file.reached for file in self.judged) / total if total else None

    @property
    def gaps(self) -> list[Gap]:
        return [gap for file in self.judged for gap in file.gaps]

    @property
    def unjudged(self) -> list[Gap]:
        """The lines that ran, but only in cases that neither passed nor failed."""
        return _run_only_by(self.judged, lambda case: case.status == Status.UNCHECKED)

    def only_run_by(self, outcomes: Iterable[Outcome]) -> list[Gap]:
        """The lines that some of these cases ran, and no other."""
        ids = {outcome.id for outcome in outcomes}
        return _run_only_by(self.files, lambda case: case.id in ids)


def _run_only_by(files: list[FileCoverage], is_meant: Callable[[Outcome], bool]) -> list[Gap]:
    return [
        Gap(file.source, *span)
        for file in files
        for span in file.spans(line for line, cases in file.cases.items() if cases and all(map(is_meant, cases)))
    ]


_FOUND: weakref.WeakKeyDictionary[Table, Coverage] = weakref.WeakKeyDictionary()


def coverage_of(table: Table) -> Coverage:
    if table not in _FOUND:
        _FOUND[table] = Coverage(table)
    return _FOUND[table]
