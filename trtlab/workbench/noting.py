"""Writing, editing, deleting and merging the shown run's notes."""

from dataclasses import dataclass

from trtlab.analysis.review import merge_notes
from trtlab.core.errors import UsageError
from trtlab.runs import note_store
from trtlab.runs.notes import Note, check_note
from trtlab.runs.store import Store
from trtlab.runs.table import read_table
from trtlab.workbench.part import Message, Part
from trtlab.workbench.shown import Shown

CLEAR = "clear"


def _signed(author: str) -> str:
    """The browser remembers the name, since on a shared server all have one login."""
    if not author.strip():
        raise UsageError("type your name first; this browser will remember it")
    return author.strip()


class Draft(Part):
    """The note that is being written on one case. It stays with that case, in any run."""

    def __init__(self, identity: bytes) -> None:
        super().__init__(text="", mark="", about="case")
        self.identity = identity

    @property
    def is_begun(self) -> bool:
        return bool(self.fields["text"].strip() or self.fields["mark"])

    def add(self, shown: Shown, author: str) -> None:
        text, mark = self.fields["text"].strip(), {"": None, CLEAR: ""}.get(self.fields["mark"], self.fields["mark"])
        check_note(text, mark)
        author = _signed(author)
        shown.keep()
        cause = shown.cause if self.fields["about"] == "cause" else None
        case = cause.letter if cause else shown.table.by_identity[self.identity].id
        shown.run.note(case, text, mark=mark, author=author)
        shown.open(self.identity)
        self.discard()

    def discard(self) -> None:
        self.fields |= {"text": "", "mark": ""}


DRAFTS: dict[bytes, Draft] = {}
"""By the identity of their case. They are the kernel's, so that running the lab's cell again loses none."""


@dataclass
class Edit:
    note: Note
    text: str


class Noting(Part):
    def __init__(self, shown: Shown) -> None:
        super().__init__(other="")
        self._shown = shown
        self.edits: dict[int, Edit] = {}  # by the id of the note

    def begin_edit(self, note: Note) -> None:
        self.edits[note.id] = Edit(note, note.text)

    def type_edit(self, note: int, text: str) -> None:
        if note in self.edits:
            self.edits[note].text = text

    def cancel_edit(self, note: int) -> None:
        self.edits.pop(note, None)

    def save_edit(self, note: int, author: str) -> None:
        edit, author, store = self.edits[note], _signed(author), self._shown.store
        self._shown.keep()
        if edit.note.version in {standing.version for standing in note_store.read_notes(store)}:
            note_store.edit_note(store, note, author, None, edit.text.strip())
        else:
            note_store.add_note(store, edit.note.identity, author, None, edit.text.strip(), edit.note.cause)
            self.say("Someone changed that note in the meantime, so your text is a note of its own.", "warning")
        del self.edits[note]

    def delete(self, note: int) -> None:
        self._shown.keep()
        deleted, store = note_store.delete_note(self._shown.store, note), self._shown.store
        undo = {"Undo": lambda: note_store.restore_note(store, deleted)}
        self.message = Message(f"Deleted a note by {deleted.author}.", answers=undo)

    def merge(self, path: str | None = None) -> None:
        path = path or self.text("other", "the other copy's file")
        other = read_table(Store(path))
        self._shown.keep()
        self.say(f"{path}: {merge_notes(self._shown.base, other)}.")
