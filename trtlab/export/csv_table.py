"""A run's frame as CSV."""

import csv
import io
from collections import Counter
from typing import Any

from trtlab.judge.status import STATUSES
from trtlab.ops.params import label
from trtlab.scanning.store import latest_mark
from trtlab.scanning.table import Table


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return label(value)
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def csv_text(table: Table) -> str:
    frame, notes = table.frame(), table.store.notes()
    frame["mark"] = [latest_mark(notes.get(case, [])) for case in frame.index]
    frame["notes"] = ["\n".join(note.text for note in notes.get(case, []) if note.text) for case in frame.index]
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(object).map(_cell, na_action="ignore").astype(object)
    return frame.to_csv(lineterminator="\n")


def support_csv(table: Table) -> str:
    """An atlas in brief: a row for each op, with the statuses that its valid cases earn in each precision."""
    precisions = [label(each) for each in table.axes["precision"]]
    counts: dict[str, dict[str, Counter[str]]] = {
        op: {each: Counter() for each in precisions} for op in table.axes["op"]
    }
    for outcome in table.outcomes:
        counts[outcome.op][outcome.config["precision"]][outcome.status] += 1
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([f"op ({table.provenance})", *precisions])
    for op, row in counts.items():
        writer.writerow([op, *("; ".join(f"{c[s]} {s}" for s in STATUSES[:-1] if c[s]) for c in row.values())])
    return text.getvalue()
