"""Why a run's cases fail: for each cause, a rule over the axes that matter."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from trtlab.analysis.causes import Cause, cause_of, group_by_cause
from trtlab.analysis.rules import find_rule
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES, SILENT_FAULTS
from trtlab.runs.table import Table
from trtlab.space.settings import SETTINGS

Vary = Callable[[Outcome, str, Any], Outcome | None]

_ENOUGH_CASES = 5
# For a failure at some stage, the statuses that show a case got through that stage.
_GOT_THROUGH = {
    "rejected": {"build_failed", "run_failed", *SILENT_FAULTS, "unchecked", "disputed", "passed"},
    "build_failed": {"run_failed", *SILENT_FAULTS, "unchecked", "disputed", "passed"},
    "wrong_shape": {"mismatch", "passed"},
}


@dataclass(frozen=True)
class Finding:
    op: str
    status: str
    message: str
    rule: str
    axes: list[str]
    cases: list[int]
    failing_covered: int
    passing_covered: int
    passing: int
    doubt: str  # why the sample is too thin to tell, if it is
    ignored: list[str]  # attributes that change the reference's output but never the network
    known: str | None

    @property
    def coverage(self) -> str:
        return (
            f"covers {self.failing_covered} of {len(self.cases)} failing "
            f"and {self.passing_covered} of {self.passing} passing cases"
        )

    def __str__(self) -> str:
        when = self.rule if self.rule == "always" else f"when {self.rule}"
        lines = [f"{self.op}: {self.status} {when} ({self.coverage})", self.message, self.doubt]
        lines += [
            f"The converter ignores {name}: it changes the reference's output but never the network."
            for name in self.ignored
        ]
        return "\n    ".join(filter(None, [*lines, self.known and f"Known, {self.known}"]))


class Explanation(list[Finding]):
    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No failures."

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def explain(table: Table, vary: Vary | None = None) -> Explanation:
    """`vary` judges a case with one value changed. With it, ignored attributes are found in any sample."""
    by_op: dict[str, list[Outcome]] = {}
    for outcome in table.outcomes:
        by_op.setdefault(outcome.op, []).append(outcome)
    causes = group_by_cause(each for each in table.outcomes if each.status in FAILURES)
    return Explanation(_finding(table, cause, by_op[cause.op], vary) for cause in causes)


def _finding(table: Table, cause: Cause, peers: list[Outcome], vary: Vary | None) -> Finding:
    first = cause.cases[0]
    scope = table.scan_of(first).scope
    axes = scope.grids.get(cause.op) or {
        name: v for name, v in table.axes.items() if name != "op" and not table.is_derived(name)
    }
    names = list(axes or first.case.node_attributes or ())
    through = _GOT_THROUGH.get(cause.status, {"passed"})
    passing = [
        each
        for each in peers
        if each.status in through and (cause.status != "build_failed" or each.depth == first.depth)
    ]
    rule = find_rule([each.case.parameters for each in cause.cases], [each.case.parameters for each in passing], names)
    is_sample = scope.grid_size is None or len(peers) < scope.grid_size
    doubt = ""
    if not passing:
        doubt = "No case gets past this stage, so nothing tells which axes matter."
    elif is_sample and min(len(cause.cases), len(passing)) < _ENOUGH_CASES:
        doubt = "The sample is too thin to tell: it has few such cases. Scan more."
    elif rule.rival:
        doubt = f"The {'sample' if is_sample else 'grid'} is too thin to tell this rule from: {rule.rival}."
    ignored = list(_ignored(cause, peers, axes, vary)) if cause.status in SILENT_FAULTS else []
    known = first.known if all(each.known for each in cause.cases) else None
    return Finding(
        cause.op,
        cause.status,
        cause.message,
        str(rule.condition),
        rule.condition.names,
        [each.id for each in cause.cases],
        rule.failing,
        rule.passing,
        len(passing),
        doubt,
        ignored,
        known,
    )


def _ignored(cause: Cause, peers: list[Outcome], axes: dict[str, list[Any]], vary: Vary | None) -> Iterator[str]:
    first = cause.cases[0]
    alike = [each for each in peers if each.config["converter"] == first.config["converter"]]
    for name in (name for name in axes if name not in SETTINGS and name != "input_shape"):
        probes = [vary(case, name, value) for case in cause.cases[:2] for value in axes[name][:8]] if vary else []
        groups: dict[str, list[Outcome]] = {}
        for outcome in filter(None, [*alike, *probes]):
            if outcome.digests.network and outcome.digests.expected:
                groups.setdefault(repr([v for key, v in outcome.config.items() if key != name]), []).append(outcome)
        telling = [each for each in groups.values() if len({outcome.digests.expected for outcome in each}) > 1]
        explains = any(cause_of(outcome) == cause_of(first) for each in telling for outcome in each)
        if explains and all(len({outcome.digests.network for outcome in each}) == 1 for each in telling):
            yield name
