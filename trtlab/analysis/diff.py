"""What changed between two runs, case for case."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trtlab.analysis.causes import Cause, Causes, causes_of
from trtlab.core.environment import DEPTHS
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES
from trtlab.runs.table import Table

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
class Change:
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
        message = new.message or old.message
        return f"{old.status} to {new.status}" + (f": {message}" if message else "")


def _key(outcome: Outcome) -> str:
    case = outcome.case
    config = {name: value for name, value in case.config.items() if value is not None}
    return json.dumps([case.op, config if case.is_op else case.node], sort_keys=True)


def _pairs(old: list[Outcome], new: list[Outcome]) -> Iterator[tuple[Outcome | None, Outcome | None]]:
    """Every case of both runs once. Among cases of one config, those on the same tensors pair up first."""
    alike: dict[str, tuple[list[Outcome], list[Outcome]]] = {}
    for side, outcomes in ((1, new), (0, old)):
        for outcome in outcomes:
            alike.setdefault(_key(outcome), ([], []))[side].append(outcome)
    for before, after in alike.values():
        for outcome in list(after):
            if twin := next((other for other in before if other.tensor_set == outcome.tensor_set), None):
                before.remove(twin)
                after.remove(outcome)
                yield twin, outcome
        yield from itertools.zip_longest(before, after)


def _latency_change(old: Outcome, new: Outcome) -> str | None:
    before, after = old.timing.median_ms, new.timing.median_ms
    if before is None or after is None or old.environment.gpu != new.environment.gpu:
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
    return (
        None
        if high <= max(_ERROR_FACTOR * low, _ERROR_FLOOR)
        else "error up"
        if new.error > old.error
        else "error down"
    )


def _kind(old: Outcome | None, new: Outcome | None) -> str:
    if not (old and new):
        return "only in old" if old else "only in new"
    if old.status == new.status:
        moved = filter(None, (_latency_change(old, new), _error_change(old, new)))
        return min(moved, key=CHANGES.index, default="still failing" if old.status in FAILURES else "unchanged")
    if new.status in FAILURES and old.status not in FAILURES:
        return "newly failing"
    # A shallower run does not reach the stage that failed, and an unchecked case is not known to be right.
    as_deep = DEPTHS.index(new.depth) >= DEPTHS.index(old.depth)
    return "fixed" if old.status in FAILURES and new.status in ("passed", "disputed") and as_deep else "status changed"


def changes_between(old: Table, new: Table) -> list[Change]:
    pairs = _pairs(old.outcomes, new.outcomes)
    return sorted((Change(_kind(*pair), *pair) for pair in pairs), key=lambda each: CHANGES.index(each.kind))


@dataclass(frozen=True)
class Fate:
    run: str  # "old" or "new"
    cause: Cause
    words: str

    def __str__(self) -> str:
        return f"{self.words}: {self.cause.op}, {self.cause.title} ({self.cause.rule})"


def fates_of(old: Causes, new: Causes, changes: list[Change]) -> list[Fate]:
    """What became of each cause of the older run, after the causes that only the newer one has."""
    kinds = {
        side: {getattr(change, side).id: change.kind for change in changes if getattr(change, side)}
        for side in ("old", "new")
    }
    fates = []
    for cause in new:
        own = Counter(kinds["new"][outcome.id] for outcome in cause.cases)
        if not own.keys() & set(_FAILS_AS_BEFORE):
            fates.append(Fate("new", cause, "new" if own.keys() - {"only in new"} else "only in new"))
    for cause in old:
        own = Counter(
            "still failing" if (kind := kinds["old"][outcome.id]) in _FAILS_AS_BEFORE else kind
            for outcome in cause.cases
        )
        parts = [f"{count:,} {kind}" for kind, count in own.most_common()]
        fates.append(Fate("old", cause, next(iter(own)) if len(own) == 1 else ", ".join(parts)))
    return fates


def change_table(old: Table, new: Table, changes: list[Change]) -> Table:
    """The changes as a table whose statuses are their kinds, so that it can be drawn like any run."""
    outcomes = [
        replace(
            change.case,
            id=number,
            change=change.kind,
            verdict=replace(change.case.verdict, message=change.description),
            known=None,
        )
        for number, change in enumerate(changes, 1)
    ]
    heading = f"{old.provenance}\nagainst {new.provenance}"
    fates = tuple(map(str, fates_of(causes_of(old), causes_of(new), changes)))
    return Table(new.store, old.scans + new.scans, outcomes, heading=heading, fates=fates)
