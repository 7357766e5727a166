"""A run's SQLite file. It holds data only: JSON, and tensors as ONNX messages."""

import hashlib
import json
import os
import sqlite3
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from trtlab.dtypes import Array
from trtlab.engine.environment import Environment
from trtlab.errors import TrtlabError, UsageError
from trtlab.ops.case import Case
from trtlab.scanning.outcome import DETAILS, FIGURES, Outcome

FORMAT_VERSION = 1
TRIAGE_MARKS = ("bug", "expected", "fixed")
_APPLICATION_ID = int.from_bytes(b"trtl")
_BUSY_SECONDS = 60

_SCHEMA = (
    "CREATE TABLE scans (id INTEGER PRIMARY KEY, started TEXT, title TEXT, spec TEXT, finished INTEGER DEFAULT 0)",
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, data TEXT UNIQUE)",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB)",
    # `identity` names a case; `fingerprint` adds all else that can change its result.
    # A result that a later one replaces stays in the file, with `current` off.
    """CREATE TABLE cases (
        id INTEGER PRIMARY KEY, scan INTEGER, environment INTEGER, identity BLOB, fingerprint BLOB,
        current INTEGER DEFAULT 1, op TEXT, config TEXT, depth TEXT, status TEXT, message TEXT, figures TEXT,
        evidence BLOB, tensors TEXT, model TEXT, expected TEXT)""",
    "CREATE INDEX cases_by_identity ON cases (identity)",
    "CREATE TABLE notes (id INTEGER PRIMARY KEY, identity BLOB, written TEXT, author TEXT, mark TEXT, text TEXT)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class StoreError(TrtlabError):
    """A run file can't be read or written."""


@dataclass(frozen=True)
class Scan:
    id: int
    started: str
    title: str
    spec: dict[str, Any]
    finished: bool


@dataclass(frozen=True)
class Note:
    written: str
    author: str
    mark: str | None
    text: str


def latest_mark(notes: Sequence[Note]) -> str | None:
    """A case's triage mark: that of the last note that sets one. An empty mark clears it."""
    return next((note.mark or None for note in reversed(notes) if note.mark is not None), None)


@dataclass(frozen=True)
class Entry:
    """A result on its way into the file."""

    outcome: Outcome
    identity: bytes
    fingerprint: bytes
    blobs: dict[str, bytes]  # by column


def pack_tensors(tensors: dict[str, Array]) -> bytes:
    protos = [numpy_helper.from_array(value, name) for name, value in tensors.items()]
    return onnx.GraphProto(initializer=protos).SerializeToString()


def _unpack_tensors(data: bytes | None) -> dict[str, Array]:
    protos = onnx.GraphProto.FromString(data or b"").initializer
    if any(each.external_data for each in protos):
        raise StoreError("a tensor in the run file points to another file")
    return {each.name: numpy_helper.to_array(each) for each in protos}


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Store:
    """Each call opens its own connection, so any thread or process may read while a scan writes."""

    def __init__(self, path: str | os.PathLike[str] | None, create: bool = False) -> None:
        """With no path, the file is temporary and goes with this object."""
        self.is_temporary = path is None
        if path is None:
            handle, path = tempfile.mkstemp(prefix="trtlab-", suffix=".trtlab")
            os.close(handle)
            weakref.finalize(self, Path(path).unlink, missing_ok=True)
        self.path = Path(path).expanduser().absolute()
        if not create and not self.path.is_file():
            raise UsageError(f"there is no run file {path}")
        if create and not (self.path.exists() and self.path.stat().st_size):
            self._create()
        self._check()

    @contextmanager
    def _connect(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, _BUSY_SECONDS, isolation_level=None)) as db, db:
                db.execute(f"PRAGMA synchronous = {'OFF' if self.is_temporary else 'NORMAL'}")
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
        except sqlite3.OperationalError as error:
            action = "write to" if write else "read"
            raise StoreError(f"can't {action} {self.path}: {error}. What it already holds is kept.") from error
        except (sqlite3.DatabaseError, json.JSONDecodeError, zlib.error) as error:
            raise StoreError(f"{self.path} is damaged or is no trtlab run: {error}") from error

    def _create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"can't make the folder of {self.path}: {error.strerror}") from error
        with self._connect(write=True) as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:  # another scan may be first
                for statement in _SCHEMA:
                    db.execute(statement)

    def _check(self) -> None:
        with self._connect() as db:
            application, version, pages, page_size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "page_count", "page_size")
            )
            if application != _APPLICATION_ID:
                raise StoreError(f"{self.path} is no trtlab run")
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{self.path} has format {version}, from a newer trtlab; this one reads {FORMAT_VERSION}"
                )
            if self.path.stat().st_size < pages * page_size:
                raise StoreError(f"{self.path} is damaged: its end is missing")

    def begin_scan(self, title: str, spec: dict[str, Any]) -> int:
        with self._connect(write=True) as db:
            row = (_now(), title, _json(spec))
            return db.execute("INSERT INTO scans (started, title, spec) VALUES (?, ?, ?)", row).lastrowid or 0

    def finish_scan(self, scan: int) -> None:
        with self._connect(write=True) as db:
            db.execute("UPDATE scans SET finished = 1 WHERE id = ?", (scan,))

    def add(self, scan: int, entries: Sequence[Entry]) -> None:
        with self._connect(write=True) as db:
            environments: dict[int, int] = {}
            for entry in entries:
                outcome = entry.outcome
                if id(outcome.environment) not in environments:
                    environments[id(outcome.environment)] = _environment_id(db, outcome.environment)
                figures = {name: getattr(outcome, name) for name in (*FIGURES, *DETAILS)}
                row = {
                    "scan": scan,
                    "environment": environments[id(outcome.environment)],
                    "identity": entry.identity,
                    "fingerprint": entry.fingerprint,
                    **{name: getattr(outcome, name) for name in ("op", "depth", "status", "message")},
                    "config": _json(outcome.config),
                    "figures": _json({name: value for name, value in figures.items() if value not in (None, "", [])}),
                    "evidence": zlib.compress(_json(outcome.evidence).encode()) if outcome.evidence else None,
                    **{column: _blob_id(db, data) for column, data in entry.blobs.items()},
                }
                db.execute("UPDATE cases SET current = 0 WHERE identity = ?", (entry.identity,))
                db.execute(
                    f"INSERT INTO cases ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})",
                    [*row.values()],
                )

    def retire(self, ids: Sequence[int]) -> None:
        with self._connect(write=True) as db:
            db.executemany("UPDATE cases SET current = 0 WHERE id = ?", [(each,) for each in ids])

    def keep_only(self, identities: set[bytes]) -> None:
        with self._connect() as db:
            rows = db.execute("SELECT id, identity FROM cases WHERE current").fetchall()
        self.retire([number for number, identity in rows if identity not in identities])

    def fingerprints(self) -> set[bytes]:
        """Of the results that a scan may reuse. A crash or timeout may have been the machine's doing."""
        with self._connect() as db:
            query = "SELECT fingerprint FROM cases WHERE current AND status NOT IN ('crashed', 'timeout')"
            return {row[0] for row in db.execute(query)}

    def scans(self) -> list[Scan]:
        with self._connect() as db:
            rows = db.execute("SELECT id, started, title, spec, finished FROM scans ORDER BY id")
            return [
                Scan(number, started, title, json.loads(spec), bool(done))
                for number, started, title, spec, done in rows
            ]

    def environments(self) -> list[Environment]:
        with self._connect() as db:
            return list(_environments(db).values())

    def outcomes(self, after: int = 0) -> tuple[list[Outcome], set[int]]:
        """The current results with ids above `after`, without their evidence, and the ids of replaced ones."""
        with self._connect() as db:
            environments = _environments(db)
            replaced = {row[0] for row in db.execute("SELECT id FROM cases WHERE NOT current AND id <= ?", (after,))}
            rows = db.execute(
                "SELECT id, scan, environment, op, config, depth, status, message, figures FROM cases "
                "WHERE current AND id > ? ORDER BY id",
                (after,),
            )
            outcomes = [
                Outcome(
                    op,
                    json.loads(config),
                    depth,
                    environments[place],
                    status,
                    message,
                    **json.loads(figures),
                    id=number,
                    scan=scan,
                )
                for number, scan, place, op, config, depth, status, message, figures in rows
            ]
        return outcomes, replaced

    def evidence(self, case_id: int) -> dict[str, Any]:
        with self._connect() as db:
            (data,) = db.execute("SELECT evidence FROM cases WHERE id = ?", (case_id,)).fetchone()
            return json.loads(zlib.decompress(data)) if data else {}

    def case(self, outcome: Outcome) -> Case:
        """The case behind a result, with the tensors and the model that were kept for it."""
        with self._connect() as db:
            tensors, model, expected = (
                db.execute(
                    f"SELECT data FROM cases LEFT JOIN blobs ON digest = {column} WHERE id = ?", (outcome.id,)
                ).fetchone()[0]
                for column in ("tensors", "model", "expected")
            )
        known = list(_unpack_tensors(expected).values()) or None
        return Case(outcome.op, outcome.config, _unpack_tensors(tensors), model, known)

    def add_note(self, case_id: int, author: str, mark: str | None, text: str) -> None:
        with self._connect(write=True) as db:
            db.execute(
                "INSERT INTO notes (identity, written, author, mark, text) "
                "SELECT identity, ?, ?, ?, ? FROM cases WHERE id = ?",
                (_now(), author, mark, text, case_id),
            )

    def notes(self) -> dict[int, list[Note]]:
        """By case id, oldest first. A note follows its case when that is computed again."""
        found: dict[int, list[Note]] = {}
        with self._connect() as db:
            for case_id, *note in db.execute(
                "SELECT cases.id, written, author, mark, text FROM notes JOIN cases USING (identity) "
                "WHERE current ORDER BY notes.id"
            ):
                found.setdefault(case_id, []).append(Note(*note))
        return found

    def copy_to(self, path: str | os.PathLike[str]) -> "Store":
        target = Path(path).expanduser()
        if target.exists():
            raise UsageError(f"{target} exists already; a run is never overwritten")
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._connect() as db, closing(sqlite3.connect(target)) as copy:
            db.backup(copy)
        return Store(target)


def _environments(db: sqlite3.Connection) -> dict[int, Environment]:
    return {number: Environment(**json.loads(data)) for number, data in db.execute("SELECT id, data FROM environments")}


def _environment_id(db: sqlite3.Connection, environment: Environment) -> int:
    data = _json(asdict(environment))
    db.execute("INSERT OR IGNORE INTO environments (data) VALUES (?)", (data,))
    return db.execute("SELECT id FROM environments WHERE data = ?", (data,)).fetchone()[0]


def _blob_id(db: sqlite3.Connection, data: bytes) -> str:
    digest = hashlib.sha256(data).hexdigest()[:32]
    db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, data))
    return digest
