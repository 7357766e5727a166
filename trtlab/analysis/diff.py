"""What changed between two runs, case for case."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from trtlab.analysis.causes import Cause, Causes, causes_of
from trtlab.core.environment import DEPTHS, EDITIONS
from trtlab.core.facts import quoted
from trtlab.core.findings import Finding
from trtlab.core.outcome import Outcome
from trtlab.store.pairing import given_names, pairs_of
from trtlab.store.table import Table

# Worst first.
CHANGES = (
    "newly failing",
    "slower",
    "error up",
    "status changed",
    "fixed",
    "faster",
    "error down",
    "only in old",
    "only in new",
    "still failing",
    "unchanged",
)
QUIET_CHANGES = CHANGES[-2:]
_FAILS_AS_BEFORE = ("still failing", "error up", "error down", "slower", "faster")

_ERROR_FACTOR = 4
_ERROR_FLOOR = 0.05  # of the tolerance; below it, errors are rounding noise
_LATENCY_SHARE = 0.1
_LATENCY_FLOOR_MS = 0.001
_SPREADS = 3


@dataclass(frozen=True)
class CaseChange:
    kind: str
    old: Outcome | None
    new: Outcome | None

    @property
    def case(self) -> Outcome:
        case = self.new or self.old
        assert case
        return case

    @property
    def description(self) -> str:
        old, new = self.old, self.new
        if not (old and new):
            return f"{self.case.status} {self.case.message}".strip()
        if self.kind in ("slower", "faster"):
            return f"latency {old.timing.median_ms:.4g} ms to {new.timing.median_ms:.4g} ms"
        if self.kind in ("error up", "error down"):
            return f"error {old.error:.3g} to {new.error:.3g} times the tolerance"
        if faults := _new_faults(old, new):
            return f"{new.status}, now with {'; '.join(map(str, faults))}"
        if old.is_fault and self.kind == "newly failing":
            return f"{new.status}, now in {', '.join(name for _, name in _nodes(new))}: {new.message}"
        message = new.message or old.message
        return f"{old.status} to {new.status}" + (f": {message}" if message else "")


def _latency_change(old: Outcome, new: Outcome) -> str | None:
    before, after = old.timing.median_ms, new.timing.median_ms
    if before is None or after is None or old.environment.gpu != new.environment.gpu:
        return None
    if (old.timing.batch is None) != (new.timing.batch is None):  # only one includes the host's delay
        return None
    spread = max(old.timing.spread or 0, new.timing.spread or 0)
    noise = max(max(_LATENCY_SHARE, _SPREADS * spread) * min(before, after), _LATENCY_FLOOR_MS)
    if abs(after - before) <= noise:
        return None
    return "slower" if after > before else "faster"


def _error_change(old: Outcome, new: Outcome) -> str | None:
    if old.error is None or new.error is None or (old.depth == "run") != (new.depth == "run"):
        return None
    low, high = sorted((old.error, new.error))
    if high <= max(_ERROR_FACTOR * low, _ERROR_FLOOR):
        return None
    return "error up" if new.error > old.error else "error down"


def _nodes(outcome: Outcome | None) -> list[tuple[str, str]]:
    """Those of a model that a case stands for."""
    is_lifted = outcome and outcome.case.node_attributes is not None
    return [(outcome.op, name) for name in outcome.config["nodes"]] if outcome and is_lifted else []


class _FailingNodes:
    """A grid's new case was just not sampled before, but a model's new node is a change to the model."""

    def __init__(self, old: Table, new: Table) -> None:
        self._failed, failing = (
            {node for outcome in run.outcomes if outcome.is_fault for node in _nodes(outcome)} for run in (old, new)
        )
        self._fine = {node for outcome in old.outcomes for node in _nodes(outcome)} - self._failed
        self._ops_with_more = Counter(op for op, _ in failing) - Counter(op for op, _ in self._failed)

    def kind(self, old: Outcome | None, new: Outcome | None) -> str | None:
        if new is None or not new.is_fault or not _nodes(new):
            return None
        named = {(new.op, name) for name in given_names(new.case)}
        if named & self._fine:
            return "newly failing"
        if len(_nodes(new)) <= len(_nodes(old)):
            return None
        # At other sizes, nodes that differed may become one case, and the other way round.
        is_named = len(named) == len(_nodes(new))
        if set(_nodes(new)) <= self._failed and (is_named or new.op not in self._ops_with_more):
            return "still failing"
        return "newly failing"


def _new_faults(old: Outcome, new: Outcome) -> list[Finding]:
    """The findings by which a model fails that it did not fail by before.

    An edit may renumber nodes, so they go by op.
    """
    before = Counter((finding.kind, finding.op) for finding in old.findings if finding.is_fault)
    same = {(finding.kind, finding.node) for finding in old.findings}
    faults = []
    for finding in sorted(new.findings, key=lambda finding: (finding.kind, finding.node) not in same):
        before[finding.kind, finding.op] -= 1
        if finding.is_fault and before[finding.kind, finding.op] < 0:
            faults.append(finding)
    return faults


def _kind(old: Outcome | None, new: Outcome | None) -> str:
    if not (old and new):
        return "only in old" if old else "only in new"
    if (new.is_fault and not old.is_fault) or _new_faults(old, new):
        return "newly failing"
    if (old.status, old.is_fault) == (new.status, new.is_fault):
        moved = filter(None, (_latency_change(old, new), _error_change(old, new)))
        return min(moved, key=CHANGES.index, default="still failing" if old.is_fault else "unchanged")
    # A shallower run does not reach the stage that failed, and an unchecked case is not known to be right.
    as_deep = DEPTHS.index(new.depth) >= DEPTHS.index(old.depth)
    is_right = new.status in ("passed", "disputed") and not new.is_fault
    return "fixed" if old.is_fault and is_right and as_deep else "status changed"


def changes_between(old: Table, new: Table) -> list[CaseChange]:
    nodes = _FailingNodes(old, new)
    changes = (CaseChange(nodes.kind(*pair) or _kind(*pair), *pair) for pair in pairs_of(old.outcomes, new.outcomes))
    return sorted(changes, key=lambda change: CHANGES.index(change.kind))


@dataclass(frozen=True)
class Fate:
    run: str  # "old" or "new"
    cause: Cause
    words: str
    only: str | None = None  # the one kind of change among its cases that this is about

    def __str__(self) -> str:
        return f"{self.words}: {self.cause.op}, {self.cause.title} ({self.cause.rule}){self.cause.caution}"


def fates_of(old: Causes, new: Causes, changes: list[CaseChange]) -> list[Fate]:
    """What became of each cause of the older run, after the causes that are new or have spread."""
    kinds = {
        side: {getattr(change, side).id: change.kind for change in changes if getattr(change, side)}
        for side in ("old", "new")
    }
    fates = []
    for cause in new:
        counts = Counter(kinds["new"][outcome.id] for outcome in cause.cases)
        if not counts.keys() & set(_FAILS_AS_BEFORE):
            fates.append(Fate("new", cause, "new" if counts.keys() - {"only in new"} else "only in new"))
        elif spread := counts["newly failing"]:
            fates.append(Fate("new", cause, f"{spread:,} newly failing", "newly failing"))
    for cause in old:
        counts = Counter(
            "still failing" if (kind := kinds["old"][outcome.id]) in _FAILS_AS_BEFORE else kind
            for outcome in cause.cases
        )
        parts = [f"{count:,} {kind}" for kind, count in counts.most_common()]
        fates.append(Fate("old", cause, next(iter(counts)) if len(counts) == 1 else ", ".join(parts)))
    return fates


def _name_of(table: Table) -> str:
    name = "an unsaved run" if table.store.is_temporary else table.store.path.name
    return f"{name}@{table.until}" if table.until else name


def _what_parts(old: Table, new: Table) -> str:
    shared = [name for first in old.outcomes[:1] for name in first.config if old.title == new.title]
    names = [name for name in shared if set(old.labels(name)).isdisjoint(new.labels(name))]
    return (
        f" They differ in {' and '.join(names)}; to set its values side by side, vary it in one scan." if names else ""
    )


def _releases(table: Table) -> dict[str, Version]:
    """Of TensorRT and Torch-TensorRT, by name."""
    found = {}
    for environment in table.environments:
        converters = {name: release for name, release in environment.packages.items() if "tensorrt" in name.lower()}
        for name, release in ({EDITIONS[environment.edition]: environment.version} | converters).items():
            with suppress(InvalidVersion):
                found[name] = Version(release)
    return found


def _downgrades(old: Table, new: Table) -> list[str]:
    before, after = _releases(old), _releases(new)
    return [
        f"The new run has the older {name}: {release}, against {before[name]}. To see an upgrade, swap the two."
        for name, release in after.items()
        if release < before.get(name, release)
    ]


def caveats(old: Table, new: Table, changes: list[CaseChange]) -> list[str]:
    """Why the two runs may not be what the reader means to compare."""
    said = _downgrades(old, new)[:1]
    is_a_fix = any(title == old.whole.title for scan in new.scans[-1:] for title, _ in scan.scope.subjects)
    if old.whole.title != new.whole.title and not is_a_fix:
        said.append(f"The subjects differ: the old run is of {old.whole.title}, the new one of {new.whole.title}.")
    if not any(change.old and change.new for change in changes):
        said.append(f"The two runs have no case in common, so nothing was compared.{_what_parts(old, new)}")
    elif (old.model is None) != (new.model is None):
        said.append("Only one of the runs holds an audit, so the model as a whole was not compared.")
    elif old.depths != new.depths:
        said.append("The depths differ, and the shallower run can't show the failures of a later stage.")
    return said


def change_table(old: Table, new: Table, changes: list[CaseChange]) -> Table:
    """The changes as a table whose statuses are their kinds, so that it can be drawn like any run.

    A row's id is its place in `changes`, from 1.
    """
    outcomes = [
        replace(
            change.case,
            id=number,
            change=change.kind,
            verdict=replace(change.case.verdict, facts=(quoted(change.description),)),
            known=None,
        )
        for number, change in enumerate(changes, 1)
    ]
    return Table(new.store, old.scans + new.scans, outcomes, heading=f"{old.provenance}\nagainst {new.provenance}")


class RunComparison:
    """Two runs, and what changed from the old to the new."""

    def __init__(self, old: Table, new: Table, changes: list[CaseChange] | None = None) -> None:
        self.sides = {"old": old, "new": new}
        self.changes = changes_between(old, new) if changes is None else changes
        self.table = change_table(old, new, self.changes)
        self.fates = fates_of(causes_of(old), causes_of(new), self.changes)
        self.caveats = caveats(old, new, self.changes)
        self.names = {side: _name_of(table) for side, table in self.sides.items()}
        if old.store.path != new.store.path and self.names["old"] == self.names["new"]:
            self.names = {side: str(table.store.path) for side, table in self.sides.items()}

    def told_by(self, old: Table, new: Table) -> "RunComparison":
        """The same changes, in the words of other views of the two runs, and with the files by their names alone."""
        changes = [
            CaseChange(
                change.kind,
                change.old and old.select([change.old.id])[0],
                change.new and new.select([change.new.id])[0],
            )
            for change in self.changes
        ]
        told = RunComparison(old, new, changes)
        told.names = {"old": _name_of(old), "new": _name_of(new)}
        return told

    @property
    def heading(self) -> str:
        return f"Old: {self.names['old']}. New: {self.names['new']}."

    def rows_of(self, fate: Fate) -> list[int]:
        """The ids in `table` of a cause's cases."""
        ids = {outcome.id for outcome in fate.cause.cases}
        sides = (getattr(change, fate.run) if fate.only in (None, change.kind) else None for change in self.changes)
        return [row for row, outcome in enumerate(sides, 1) if outcome and outcome.id in ids]
