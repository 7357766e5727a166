"""Writing, editing, deleting and merging the shown run's notes."""

from collections import defaultdict
from dataclasses import dataclass

from trtlab import api
from trtlab.api import Note, check_note
from trtlab.core.errors import UsageError
from trtlab.lab.state.part import Message, Part
from trtlab.lab.state.shown import Shown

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


DRAFTS: dict[str, dict[bytes, Draft]] = defaultdict(dict)
"""By browser, and by the identity of their case. They are the kernel's, so running the cell again loses none."""


@dataclass
class Edit:
    note: Note
    text: str


class Noting(Part):
    def __init__(self, shown: Shown) -> None:
        super().__init__(other="")
        self._shown = shown
        self.edits: dict[int, Edit] = {}  # by the id of the note
        self.doubted: int | None = None  # someone else's note, whose deletion is yet to be confirmed

    def begin_edit(self, note: Note) -> None:
        self.edits[note.id] = Edit(note, note.text)

    def type_edit(self, note: int, text: str) -> None:
        if note in self.edits:
            self.edits[note].text = text

    def cancel_edit(self, note: int) -> None:
        self.edits.pop(note, None)

    def save_edit(self, note: int, author: str) -> None:
        edit, author = self.edits[note], _signed(author)
        self._shown.keep()
        if not self._shown.whole.revise_note(edit.note, edit.text.strip(), author):
            self.say("Someone changed that note in the meantime, so your text is a note of its own.", "warning")
        del self.edits[note]

    def ask_to_delete(self, note: Note, name: str) -> None:
        """One's own goes at once."""
        if name.strip() == note.author and note.editor in (None, note.author):
            self.delete(note, name)
        else:
            self.doubted = note.id

    def spare(self) -> None:
        self.doubted = None

    def delete(self, note: Note, name: str) -> None:
        name = _signed(name)
        self._shown.keep()
        run = self._shown.whole
        deleted, self.doubted = run.delete_note(note.id, author=name), None
        undo = {"Undo": lambda: run.restore_note(deleted)}
        self.message = Message(f"Deleted a note by {deleted.author}.", answers=undo)

    def merge(self, path: str | None = None) -> None:
        path = path or self.text("other", "the other copy's file")
        other = api.load(path)
        self._shown.keep()
        self.say(f"{path}: {self._shown.whole.take_notes(other)}.")
