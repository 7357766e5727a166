"""What reviewers write on cases and causes."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtlab.core.errors import UsageError, unknown

TRIAGE_MARKS = ("bug", "expected", "fixed")
MAX_NOTE_LENGTH = 20_000


@dataclass(frozen=True)
class CauseKey:
    """Tells a cause from the others of its run. Its letter can't, as letters change when cases are added."""

    kind: str  # its op and status
    title: str
    rule: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.title} ({self.rule})"


@dataclass(frozen=True)
class Note:
    """Editing a note ends one version and begins another, and deleting it only ends one.

    An ended version stays in the file without its words. Copies of a run therefore merge as a union of versions,
    in any order, and where two people edited one note both texts are kept.
    """

    id: int
    version: str
    identity: bytes  # of its case; for a note on a cause, of one of the cause's cases
    written: str
    author: str
    mark: str | None
    text: str
    cause: CauseKey | None = None  # for a note on a cause
    editor: str | None = None
    deleted_by: str | None = None  # of a version that was deleted, and not just edited

    @property
    def has_ended(self) -> bool:
        return self.mark is None and not self.text


def check_note(text: str, mark: str | None) -> None:
    if mark and mark not in TRIAGE_MARKS:
        raise unknown("mark", mark, TRIAGE_MARKS)
    if not isinstance(text, str):
        raise UsageError(f"a note's text must be a string, not {text!r:.80}")
    if mark is None and not text.strip():
        raise UsageError("a note needs text or a mark")
    if len(text) > MAX_NOTE_LENGTH:
        raise UsageError(f"this note has {len(text):,} characters; the limit is {MAX_NOTE_LENGTH:,}")


def latest_mark(notes: Sequence[Note]) -> str | None:
    """The triage mark of the last note that sets one. An empty mark clears it."""
    return next((note.mark or None for note in reversed(notes) if note.mark is not None), None)
