"""A run's frame as CSV."""

from typing import Any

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
