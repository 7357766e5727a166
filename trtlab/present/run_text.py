"""A run and a diff as lines of plain text, for the command line."""

from collections import Counter
from collections.abc import Callable

from trtlab.analysis.causes import causes_of
from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.diff import QUIET_CHANGES, RunComparison
from trtlab.analysis.explain import Explanation, coverage_lines
from trtlab.core.status import Status
from trtlab.present.pages.html import case_title
from trtlab.store.table import Table

_MAX_LINES = 40


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LINES
    return lines[:_MAX_LINES] + ([f"... and {more} more; a report has them all"] if more > 0 else [])


def heading_lines(table: Table) -> list[str]:
    return [f"{table.title} ({table.provenance})", table.summary, *table.notes, *_unchecked_lines(table)]


def _unchecked_lines(table: Table) -> list[str]:
    unchecked = [outcome for outcome in table.outcomes if outcome.status == Status.UNCHECKED and outcome.case.is_op]
    if not unchecked or table.bugs:
        return []
    return [f"Unchecked cases neither pass nor fail. In case {unchecked[0].id}, {unchecked[0].message}"]


def run_lines(table: Table, explain: Callable[[], Explanation]) -> list[str]:
    """A model's nodes one by one, one op's causes in full, or the causes of many ops in brief."""
    if table.by_node:
        wanting = (outcome for outcome in table.outcomes if outcome.status != Status.PASSED)
        lines = [f"{case_title(table, outcome)}: {outcome.shown_status}: {outcome.message}" for outcome in wanting]
    elif "op" not in table.axes:
        lines = list(map(str, explain()))
    else:
        lines = [
            f"{cause.letter}. {cause.op}: {cause.title} ({cause.rule}){cause.caution}" for cause in causes_of(table)
        ]
    return [*heading_lines(table), *_some(lines), *coverage_lines(coverage_of(table))]


def diff_lines(comparison: RunComparison) -> list[str]:
    table = comparison.table
    counts = ", ".join(
        f"{count:,} {kind}" for kind, count in Counter(change.kind for change in comparison.changes).items()
    )
    changed = (outcome for outcome in table.outcomes if outcome.change not in QUIET_CHANGES)
    return [
        *(table.provenance, counts, comparison.heading, *comparison.caveats),
        *_some(list(map(str, comparison.fates))),
        *_some([f"{outcome.change}: {case_title(table, outcome)}: {outcome.message}" for outcome in changed]),
    ]
