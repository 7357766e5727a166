"""An audit in plain text, and as JSON data."""

import math
from collections.abc import Sequence
from typing import Any

from trtlab.audits.standing import Group, Standing
from trtlab.core.audit import WARNINGS, Change, OutputError
from trtlab.core.values import counted, percent

_NAMED = 4  # of the nodes that share a line


def summary(standing: Standing) -> str:
    findings = standing.findings
    counts = {
        "failure": sum(finding.fails for finding in findings),
        "known failure": sum(bool(finding.known) for finding in findings),
        "warning": sum(finding.kind in WARNINGS for finding in findings),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def output_in_words(output: OutputError) -> str:
    if math.isinf(output.error):
        return f"Output {output.name}: has another shape, or a new NaN or infinity."
    return f"Output {output.name}: error {percent(output.error)}, of {percent(output.limit)} allowed."


def _some(names: list[str | None]) -> str:
    return ", ".join(map(str, names[:_NAMED])) + (f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else "")


def _lines_of(group: Group) -> list[str]:
    first = group.first
    prefix = "known: " if first.known else "warning: " if first.kind in WARNINGS else ""
    also = [f"    Also at {_some([finding.node for finding in group.others])}."] if group.others else []
    return [f"{prefix}{first}", *also, f"    {first.known or first.advice}"]


def as_text(standing: Standing) -> str:
    table, examination = standing.table, standing.examination
    verdict = " with ".join(filter(None, [standing.status, summary(standing)]))
    lines = [f"{table.title}: {verdict} ({table.provenance})"]
    lines += [line for group in standing.groups for line in _lines_of(group)]
    lines += map(output_in_words, examination.outputs)
    if examination.points:
        lines.append(f"Checked against {examination.truth}, at {'; '.join(examination.points)}.")
    return "\n".join([*lines, *standing.notes])


def as_data(standing: Standing) -> dict[str, Any]:
    table, examination = standing.table, standing.examination
    names = ("kind", "node", "op", "message", "advice", "known", "fails")
    return {
        "model": table.title,
        "status": standing.status,
        "findings": [{name: getattr(finding, name) for name in names} for finding in standing.findings],
        # JSON has no infinity.
        "outputs": [
            {"name": output.name, "error": output.error if math.isfinite(output.error) else None, "limit": output.limit}
            for output in examination.outputs
        ],
        "points": examination.points,
        "notes": standing.notes,
        "tensorrt": table.scans[-1].tensorrt,
        "depth": table.scans[-1].options.depth,
    }


def change_lines(changes: Sequence[Change]) -> list[str]:
    """One for all the nodes that get the same change."""
    alike: dict[tuple[str | None, str], list[str | None]] = {}
    for change in changes:
        alike.setdefault((change.op, change.message), []).append(change.node)
    lines = [f"{_some(nodes)} ({op}): {message}" if op else message for (op, message), nodes in alike.items()]
    return lines or ["No rewrite applies."]
