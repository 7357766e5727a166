"""Reading and writing the notes of a run file."""

import sqlite3
import uuid
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from trtlab.core.errors import UsageError
from trtlab.core.values import encodable
from trtlab.store import codec
from trtlab.store.notes import CauseKey, Note, check_note
from trtlab.store.run_file import Store


def _versions(db: sqlite3.Connection) -> list[Note]:
    return [codec.decode_note(row) for row in db.execute("SELECT * FROM notes ORDER BY written, id")]


def _put(db: sqlite3.Connection, note: Note) -> int:
    """A note with no id gets a row of its own."""
    row = codec.encode_note(note)
    statement = f"INSERT OR REPLACE INTO notes ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(statement, [*row.values()]).lastrowid or 0


def _ended(note: Note, deleted_by: str | None = None) -> Note:
    return replace(note, text="", mark=None, deleted_by=deleted_by)


def _live_note(db: sqlite3.Connection, note_id: int) -> Note:
    for note in _versions(db):
        if note.id == note_id and not note.has_ended:
            return note
    raise UsageError(f"this run has no note {note_id!r}; it may have been deleted. Ids are the index of run.notes")


def all_versions(store: Store) -> list[Note]:
    """Oldest first, ended ones too."""
    with store.connect() as db:
        return _versions(db)


def read_notes(store: Store) -> list[Note]:
    """Oldest first."""
    return [note for note in all_versions(store) if not note.has_ended]


def deleted_by_others(store: Store) -> list[Note]:
    """What is left of the notes that someone other than their author has deleted, and not brought back."""
    versions = all_versions(store)
    alive = {(note.written, note.author) for note in versions if not note.has_ended}
    gone = {(note.written, note.author): note for note in versions if note.deleted_by}
    return [note for key, note in gone.items() if key not in alive and note.deleted_by != note.author]


def add_note(store: Store, identity: bytes, author: str, mark: str | None, text: str, cause: CauseKey | None) -> int:
    check_note(text, mark)
    written = datetime.now(UTC).isoformat(timespec="microseconds")
    note = Note(0, uuid.uuid4().hex, identity, written, encodable(author), mark, encodable(text), cause)
    with store.connect(write=True) as db:
        return _put(db, note)


def edit_note(store: Store, note_id: int, editor: str, mark: str | None, text: str) -> None:
    """A mark of None leaves the note's own."""
    with store.connect(write=True) as db:
        note = _live_note(db, note_id)
        mark = note.mark if mark is None else mark
        check_note(text, mark)
        if (mark, text) != (note.mark, note.text):
            _put(db, replace(_ended(note), id=0))
            _put(db, replace(note, version=uuid.uuid4().hex, mark=mark, text=encodable(text), editor=encodable(editor)))


def delete_note(store: Store, note_id: int, by: str) -> Note:
    with store.connect(write=True) as db:
        note = _live_note(db, note_id)
        _put(db, _ended(note, encodable(by)))
    return note


def restore_note(store: Store, deleted: Note) -> None:
    take_in(store, [replace(deleted, version=uuid.uuid4().hex)])


def take_in(store: Store, versions: Iterable[Note]) -> tuple[int, int]:
    """Add the versions of another file. Returns how many notes came, and how many went."""
    held = {note.version: note for note in all_versions(store)}
    news = [
        note for note in versions if note.version not in held or (note.has_ended and not held[note.version].has_ended)
    ]
    if not news:  # the file stays as it is, in its format too
        return 0, 0
    came = went = 0
    with store.connect(write=True) as db:
        held = {note.version: note for note in _versions(db)}  # another writer may have been quicker
        for note in news:
            if note.version not in held:
                _put(db, replace(note, id=0))
                came += not note.has_ended
            elif note.has_ended:
                _put(db, _ended(held[note.version], note.deleted_by))
                went += 1
    return came, went
