"""A run file at a glance: now, and after each scan that went into it."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtlab.core.status import FAILURES
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan
from trtlab.store.table import read_table


@dataclass(frozen=True)
class Summary:
    """How a run stood after one of its scans."""

    scan: Scan
    tensorrt: str
    cases: int
    failures: int


def summaries(store: Store, scans: Sequence[Scan]) -> list[Summary]:
    """A summary for some of the file's scans. They count as a run that is opened does."""
    titles = " and ".join(sorted({environment.title for environment in store.environments()}))
    has_audit = any(scan.scope.is_audit for scan in store.scans())
    found = []
    for scan in scans:
        counts = store.tally(scan.id)
        if scan.issues or has_audit:  # then a status alone does not tell whether a case counts as failing
            failures = len(read_table(store, scan.id).failures)
        else:
            failures = sum(counts.get(status, 0) for status in FAILURES)
        found.append(Summary(scan, scan.tensorrt or titles, sum(counts.values()), failures))
    return found
