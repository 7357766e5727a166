"""A whole model's case in plain text, and as JSON data. Each function takes the run as its audit left it."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from trtlab.core.facts import find
from trtlab.core.findings import FP16_MAX, WARNINGS, Change, Finding, FindingKind, NodeFigures, OutputError
from trtlab.core.outcome import Outcome
from trtlab.core.values import counted, first_few, percent
from trtlab.store.table import Table

NODE_COLUMNS = ("node", "op", "module", "error", "headroom", "ran_as", "clipped", "cost")
_NAMED = 4  # of the nodes that share a line


def model_of(table: Table) -> Outcome:
    assert table.model
    return table.model


def status_of(table: Table) -> str:
    model = model_of(table)
    if model.failed:
        return "failed"
    return "unchecked" if any(finding.kind is FindingKind.UNCHECKED for finding in model.findings) else "passed"


def groups_of(model: Outcome) -> list[list[Finding]]:
    """The findings, with those together that say the same of several nodes."""
    alike: dict[object, list[Finding]] = {}
    for position, finding in enumerate(model.findings):
        key = (finding.kind, finding.op, finding.remedies, finding.known) if finding.node else position
        alike.setdefault(key, []).append(finding)
    return list(alike.values())


def notes_of(table: Table) -> list[str]:
    stale = (f"Stale known issue, as nothing fails so: {issue.where}" for issue in table.stale_issues)
    return [*map(str, model_of(table).notes), *stale]


def coverage_in_words(model: Outcome) -> str:
    if not model.figures.points:
        return ""
    itself = "the same model in fp32" + (" without its Q/DQ pairs" if find(model.notes, "from_the_float_model") else "")
    truth, engines = model.config["against"] or itself, model.figures.engines
    split = "" if engines is None else f" It is compiled to {counted(engines, 'engine')}."
    return f"Checked against {truth}, at {'; '.join(model.figures.points)}.{split}"


def summary(findings: Sequence[Finding]) -> str:
    counts = {
        "failure": sum(finding.fails for finding in findings),
        "known failure": sum(bool(finding.known) for finding in findings),
        "warning": sum(finding.kind in WARNINGS for finding in findings),
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def output_in_words(output: OutputError) -> str:
    if math.isinf(output.error):
        return f"Output {output.name}: has another shape, or a new NaN or infinity."
    words = f"Output {output.name}: error {percent(output.error)}, of {percent(output.limit)} allowed"
    if output.part_error and output.part_limit:
        words += f"; in its worst part {percent(output.part_error)}, of {percent(output.part_limit)} allowed"
    if output.rows:
        words += f". Another class wins in {output.changed_winners:,} of {counted(output.rows, 'row')}"
    return f"{words}."


def _some(names: list[str | None]) -> str:
    return first_few(names, _NAMED)


def _place(finding: Finding) -> str | None:
    return f"{finding.node} ({finding.source})" if finding.source else finding.node


def _lines_of(group: list[Finding]) -> list[str]:
    first, *others = group
    prefix = "known: " if first.known else "warning: " if first.kind in WARNINGS else ""
    places = [_place(finding) for finding in others]
    also = [f"    Also at {', '.join(map(str, places)) if first.is_fault else _some(places)}."] if others else []
    return [f"{prefix}{first}", *also, f"    {first.known or first.advice}"]


def as_text(table: Table) -> str:
    model = model_of(table)
    verdict = " with ".join(filter(None, [status_of(table), summary(model.findings)]))
    lines = [f"{table.title}: {verdict} ({table.provenance})"]
    lines += [line for group in groups_of(model) for line in _lines_of(group)]
    lines += [*map(output_in_words, model.figures.outputs), coverage_in_words(model), *notes_of(table)]
    return "\n".join(filter(None, lines))


def node_rows(model: Outcome) -> list[dict[str, Any]]:
    """The rows of `Audit.nodes`. A run from before those were kept has only the nodes that give floats."""
    readings = {reading.node: reading for reading in model.figures.readings}
    rows = []
    for node in model.figures.nodes or [NodeFigures(reading.node, reading.op) for reading in readings.values()]:
        reading = readings.get(node.node)
        error, headroom = (
            (reading.error, FP16_MAX / reading.peak if reading.peak else None) if reading else (None, None)
        )
        values = (node.node, node.op, node.module, error, headroom, node.ran_as, node.clipped, node.cost)
        rows.append(dict(zip(NODE_COLUMNS, values, strict=True)))
    return rows


def _finite(number: float | None) -> float | None:
    """JSON has no infinity."""
    return number if number is not None and math.isfinite(number) else None


def as_data(table: Table) -> dict[str, Any]:
    model = model_of(table)
    names = ("kind", "node", "nodes", "op", "module", "source", "message", "advice", "known", "fails")
    return {
        "model": table.title,
        "status": status_of(table),
        "findings": [{name: getattr(finding, name) for name in names} for finding in model.findings],
        "outputs": [asdict(output) | {"error": _finite(output.error)} for output in model.figures.outputs],
        "engines": model.figures.engines,
        "nodes": [row | {"error": _finite(row["error"]), "cost": _finite(row["cost"])} for row in node_rows(model)],
        "points": model.figures.points,
        "notes": notes_of(table),
        "tensorrt": table.scans[-1].tensorrt,
        "depth": table.scans[-1].options.depth,
    }


def change_lines(changes: Sequence[Change]) -> list[str]:
    """One for all the nodes that get the same change."""
    alike: dict[tuple[str | None, str], list[str | None]] = {}
    for change in changes:
        alike.setdefault((change.op, change.message), []).append(change.node)
    lines = [f"{_some(nodes)} ({op}): {message}" if op else message for (op, message), nodes in alike.items()]
    return lines or ["Changed nothing, as no cure applies."]
