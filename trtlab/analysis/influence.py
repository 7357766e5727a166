"""Which axes matter most to a run's failures."""

from collections import Counter

from trtlab.analysis.diff import QUIET_CHANGES
from trtlab.core.status import SILENT_FAULTS
from trtlab.runs.table import Table


def axes_by_influence(table: Table) -> list[str]:
    """The axes with several values, those that best set failures apart first; silent faults count most."""
    if "op" in table.axes and len(table.axes["op"]) > 1:  # a survey of ops reads best by op
        return [name for name, values in table.axes.items() if len(values) > 1]
    if table.heading:
        failed, judged = (
            [each.change not in QUIET_CHANGES for each in table.outcomes],
            [True] * len(table.outcomes),
        )
        return _ranked(table, failed, judged)
    silent = any(status in SILENT_FAULTS for status in table.counts)
    judged = [
        each.status in SILENT_FAULTS or each.status == "passed" if silent else each.status != "invalid"
        for each in table.outcomes
    ]
    return _ranked(table, [each.failed for each in table.outcomes], judged)


def _ranked(table: Table, failed: list[bool], judged: list[bool]) -> list[str]:
    def influence(name: str) -> float:
        cases = [(key, bad) for key, bad, counts in zip(table.labels(name), failed, judged, strict=True) if counts]
        totals, failures = Counter(key for key, _ in cases), Counter(key for key, bad in cases if bad)
        overall = failures.total() / max(totals.total(), 1)
        between = sum(count * (failures[key] / count - overall) ** 2 for key, count in totals.items())
        return between / max(len(totals) - 1, 1)

    return sorted((name for name, values in table.axes.items() if len(values) > 1), key=lambda name: -influence(name))
