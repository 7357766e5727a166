"""What changed between two runs, case for case."""

import json
from dataclasses import dataclass, replace

from trtlab.engine.environment import DEPTHS
from trtlab.judge.status import FAILURES
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.table import Table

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
            return f"latency {old.latency:.4g} ms to {new.latency:.4g} ms"
        if self.kind in ("error up", "error down"):
            return f"error {old.error:.3g} to {new.error:.3g} times the tolerance"
        message = new.message or old.message
        return f"{old.status} to {new.status}" + (f": {message}" if message else "")


def _key(outcome: Outcome) -> str:
    config = outcome.config
    identity = (
        {"node": config["node"]} if "node" in config else {name: v for name, v in config.items() if v is not None}
    )
    return json.dumps([outcome.op, identity], sort_keys=True)


def _latency_change(old: Outcome, new: Outcome) -> str | None:
    if old.latency is None or new.latency is None or old.environment.gpu != new.environment.gpu:
        return None
    spread = max(old.latency_spread or 0, new.latency_spread or 0)
    noise = max(max(_LATENCY_SHARE, _SPREADS * spread) * min(old.latency, new.latency), _LATENCY_FLOOR_MS)
    return None if abs(new.latency - old.latency) <= noise else "slower" if new.latency > old.latency else "faster"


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
    before, after = ({_key(each): each for each in table.outcomes} for table in (old, new))
    pairs = ((before.get(key), after.get(key)) for key in after | before)
    return sorted((Change(_kind(*pair), *pair) for pair in pairs), key=lambda each: CHANGES.index(each.kind))


def change_table(old: Table, new: Table, changes: list[Change]) -> Table:
    """The changes as a table whose statuses are their kinds, so that it can be drawn like any run."""
    outcomes = [
        replace(change.case, id=number, status=change.kind, message=change.description, known=None)
        for number, change in enumerate(changes, 1)
    ]
    return Table(new.store, old.scans + new.scans, outcomes, heading=f"{old.provenance}\nagainst {new.provenance}")
