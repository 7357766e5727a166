"""A run's frame as CSV."""

import csv
import io
from collections import Counter
from typing import TYPE_CHECKING, Any

from trtlab.analysis.review import Review
from trtlab.core.status import STATUSES
from trtlab.core.values import label
from trtlab.present.frames import frame_of
from trtlab.store.notes import Note, latest_mark
from trtlab.store.table import Table

if TYPE_CHECKING:
    import pandas


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return label(value)
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


class _Rows(io.StringIO):
    """Ends rows with LF. The writer is told CRLF, since it quotes only the characters of its own line ending."""

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _authors(notes: list[Note]) -> str:
    """Each stands on the line on which their note begins."""
    lines = []
    for note in notes:
        edited = f" (edited by {note.editor})" if note.editor not in (None, note.author) else ""
        lines += [" ".join(f"{note.author}{edited}".split()), *[""] * note.text.count("\n")]
    return "\n".join(lines).rstrip()


def csv_text(table: Table) -> str:
    frame, review = frame_of(table), Review(table)
    notes = [review.on_case(outcome.id) for outcome in table.outcomes]
    worded = [[note for note in case_notes if note.text] for case_notes in notes]
    frame["tolerance"] = [table.scan_of(outcome).options.tolerance * table.tolerance for outcome in table.outcomes]
    frame["mark"] = list(map(latest_mark, notes))
    frame["marked_by"] = [_marker(case_notes) for case_notes in notes]
    frame["notes"] = ["\n".join(note.text for note in case_notes) for case_notes in worded]
    frame["authors"] = list(map(_authors, worded))
    return frame_csv(frame)


def _marker(notes: list[Note]) -> str | None:
    return next(note.author for note in reversed(notes) if note.mark) if latest_mark(notes) else None


def frame_csv(frame: "pandas.DataFrame") -> str:
    frame = frame.copy()
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].astype(object).map(_cell, na_action="ignore").astype(object)
    rows = _Rows()
    frame.to_csv(rows, lineterminator="\r\n")
    return rows.getvalue()


def support_csv(table: Table) -> str:
    """An atlas in brief: a row for each op, with the statuses that its valid cases earn in each precision."""
    precisions = [label(precision) for precision in table.axes["precision"]]
    counts: dict[str, dict[str, Counter[str]]] = {
        op: {precision: Counter() for precision in precisions} for op in table.axes["op"]
    }
    for outcome in table.outcomes:
        counts[outcome.op][outcome.config["precision"]][outcome.status] += 1
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([f"op ({table.provenance})", *precisions])
    for op, row in counts.items():
        cells = (
            "; ".join(f"{tally[status]} {status}" for status in STATUSES[:-1] if tally[status])
            for tally in row.values()
        )
        writer.writerow([op, *cells])
    return text.getvalue()
