"""What reviewers write on cases."""

from collections.abc import Sequence
from dataclasses import dataclass

TRIAGE_MARKS = ("bug", "expected", "fixed")


@dataclass(frozen=True)
class Note:
    written: str
    author: str
    mark: str | None
    text: str


def latest_mark(notes: Sequence[Note]) -> str | None:
    """A case's triage mark: that of the last note that sets one. An empty mark clears it."""
    return next((note.mark or None for note in reversed(notes) if note.mark is not None), None)
