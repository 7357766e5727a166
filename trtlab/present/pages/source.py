"""A converter's source for the lab and the report, each line marked by the cases that ran it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trtlab.analysis.causes import Cause, causes_of
from trtlab.analysis.coverage import FileCoverage, coverage_of
from trtlab.analysis.explain import coverage_in_words
from trtlab.core.status import Status
from trtlab.reach.outline import first_line, outline_of
from trtlab.store.table import Table


@dataclass(frozen=True)
class SourceLine:
    number: int
    text: str
    state: str  # "passing", "failing", "mixed", "other" or "unreached"; empty for a line that is no statement
    is_first: bool = False  # of its statement
    cases: tuple[int, ...] = ()
    passing: int = 0
    failing: int = 0
    untaken: str = ""  # the ways out of it that no case took, in words
    cause: Cause | None = None  # the one whose cases alone run it


class SourceView:
    def __init__(self, table: Table, shows_users_source: bool = True) -> None:
        coverage = coverage_of(table)
        self._causes, self._shows_users_source = causes_of(table).by_case, shows_users_source
        self.files, self.words, self.gaps = coverage.files, coverage_in_words(coverage), coverage.gaps

    def shows_text(self, file: FileCoverage) -> bool:
        return self._shows_users_source or not file.source.is_users

    def functions(self, file: FileCoverage) -> Iterator[list[SourceLine]]:
        texts, outline = file.source.text.split("\n"), outline_of(file.source)
        for function in file.functions:
            span = range(first_line(function.node), (function.node.end_lineno or 0) + 1)
            lines = [self._line(file, number, outline.statement_at(number), texts[number - 1]) for number in span]
            yield lines if self.shows_text(file) else [replace(line, text="") for line in lines if line.is_first]

    def _line(self, file: FileCoverage, number: int, statement: int, text: str) -> SourceLine:
        if statement not in file.cases:
            return SourceLine(number, text, "")
        cases = file.cases[statement]
        passing, failing = sum(case.status == Status.PASSED for case in cases), sum(case.is_fault for case in cases)
        state = (
            "mixed"
            if passing and failing
            else "failing"
            if failing
            else "passing"
            if passing
            else "other"
            if cases
            else "unreached"
        )
        if number != statement:
            return SourceLine(number, text, state)
        ways = [
            "leaves the function" if to < 0 else f"goes on to line {to}"
            for start, to in file.untaken
            if start == number
        ]
        causes = {self._causes.get(case.id) for case in cases}
        cause = causes.pop() if len(causes) == 1 else None
        return SourceLine(
            number, text, state, True, tuple(case.id for case in cases), passing, failing, " or ".join(ways), cause
        )
