"""A run's SQLite file. What its columns hold is the codec's business."""

import json
import os
import sqlite3
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from trtlab.core.audit import Examination
from trtlab.core.case import Case
from trtlab.core.environment import Environment
from trtlab.core.errors import FileTaken, StoreError, UsageError
from trtlab.core.files import PathLike, drafting, user_path
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES
from trtlab.core.values import encodable, label
from trtlab.runs import codec
from trtlab.runs.known import KnownIssue
from trtlab.runs.scan import Scan

_BUSY_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    """A result on its way into the file."""

    outcome: Outcome
    identity: bytes
    fingerprint: bytes
    blobs: dict[str, bytes]  # by column


@dataclass(frozen=True)
class Held:
    """The keys of a current result."""

    id: int
    identity: bytes
    fingerprint: bytes


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _check_is_no_folder(path: PathLike) -> None:
    if user_path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a folder; a run needs a file, such as {os.path.join(path, 'run.trtlab')}")


class Store:
    """Each call opens its own connection, so any thread or process may read while a scan writes."""

    def __init__(self, path: PathLike | None, create: bool = False) -> None:
        """With no path, the file is temporary and goes with this object."""
        self.is_temporary = path is None
        if path is None:
            handle, path = tempfile.mkstemp(prefix="trtlab-", suffix=".trtlab")
            os.close(handle)
            weakref.finalize(self, Path(path).unlink, missing_ok=True)
        self.path = user_path(path).absolute()
        if not create and not self.path.is_file():
            raise UsageError(f"there is no run file {path}")
        if create:
            _check_is_no_folder(path)
            self._create()
        self._check()

    @contextmanager
    def connect(self, write: bool = False, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)) as db, db:
                db.row_factory = sqlite3.Row
                db.execute(f"PRAGMA synchronous = {'OFF' if self.is_temporary else 'NORMAL'}")
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if write and mode == "rw":
                    codec.upgrade(db)
                yield db
        except sqlite3.OperationalError as error:
            if mode == "rw" and not self.path.exists():
                raise StoreError(f"{self.path} has been moved or deleted; open the run where it is now") from error
            action = "write to" if write else "read"
            raise StoreError(f"can't {action} {self.path}: {error}. What it already holds is kept.") from error
        except (sqlite3.DatabaseError, json.JSONDecodeError, zlib.error) as error:
            raise StoreError(f"{self.path} is damaged or is no trtlab run: {error}") from error

    def _create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"can't make the folder of {self.path}: {error.strerror}") from error
        if self.path.exists() and self.path.stat().st_size:
            return
        with self.connect(write=True, mode="rwc") as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:  # another scan may be first
                for statement in codec.SCHEMA:
                    db.execute(statement)
                codec.upgrade(db)

    def _check(self) -> None:
        with self.connect() as db:
            application, version, pages, page_size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "page_count", "page_size")
            )
            if application != codec.APPLICATION_ID:
                raise StoreError(f"{self.path} is no trtlab run")
            if version > codec.FORMAT_VERSION:
                raise StoreError(
                    f"{self.path} has format {version}, from a newer trtlab; this one reads {codec.FORMAT_VERSION}"
                )
            if self.path.stat().st_size < pages * page_size:
                raise StoreError(f"{self.path} is damaged: its end is missing")

    def begin_scan(self, scan: Scan, check: Callable[[list[Scan], list[Environment]], None]) -> int:
        """`check` sees what the file holds, and may raise. No other scan can begin in the meantime."""
        with self.connect(write=True) as db:
            check(_scans(db), list(_environments(db).values()))
            row = (_now(), encodable(scan.scope.title), codec.encode_scan(scan))
            return db.execute("INSERT INTO scans (started, title, spec) VALUES (?, ?, ?)", row).lastrowid or 0

    def finish_scan(self, scan: int) -> None:
        with self.connect(write=True) as db:
            db.execute("UPDATE scans SET finished = 1 WHERE id = ?", (scan,))

    def add(self, scan: int, entries: Sequence[Entry]) -> None:
        with self.connect(write=True) as db:
            environments = {id(entry.outcome.environment): entry.outcome.environment for entry in entries}
            numbers = {key: _environment_id(db, environment) for key, environment in environments.items()}
            blob_id = cache(lambda data: _blob_id(db, data))
            for entry in entries:
                row = codec.encode_outcome(entry.outcome) | {
                    "scan": scan,
                    "environment": numbers[id(entry.outcome.environment)],
                    "identity": entry.identity,
                    "fingerprint": entry.fingerprint,
                    **{column: blob_id(data) for column, data in entry.blobs.items()},
                }
                db.execute("UPDATE cases SET current = 0 WHERE identity = ?", (entry.identity,))
                db.execute(
                    f"INSERT INTO cases ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()]
                )

    def retire(self, ids: Iterable[int], heirs: Mapping[bytes, bytes] | None = None) -> None:
        """Take results out of every view. `heirs` hands the notes of one identity on to another."""
        with self.connect(write=True) as db:
            db.executemany("UPDATE cases SET current = 0 WHERE id = ?", [(number,) for number in ids])
            db.executemany("UPDATE notes SET identity = ?2 WHERE identity = ?1", list((heirs or {}).items()))

    def held(self) -> list[Held]:
        with self.connect() as db:
            return [Held(*row) for row in db.execute("SELECT id, identity, fingerprint FROM cases WHERE current")]

    def scans(self) -> list[Scan]:
        with self.connect() as db:
            return _scans(db)

    def outcomes(self, after: int = 0) -> tuple[list[Outcome], set[int]]:
        """The current results with ids above `after`, without their evidence, and the ids of replaced ones."""
        with self.connect() as db:
            environments, scans = _environments(db), {scan.id: scan for scan in _scans(db)}
            replaced = {row[0] for row in db.execute("SELECT id FROM cases WHERE NOT current AND id <= ?", (after,))}
            rows = db.execute(
                f"SELECT {codec.OUTCOME_COLUMNS} FROM cases WHERE current AND id > ? ORDER BY id", (after,)
            )
            outcomes = [codec.decode_outcome(row, scans[row["scan"]], environments[row["environment"]]) for row in rows]
        return outcomes, replaced

    def outcomes_before(self, scan: int) -> list[Outcome]:
        """Each case's last result from the scans before this one, replaced since or not."""
        with self.connect() as db:
            environments, scans = _environments(db), {scan.id: scan for scan in _scans(db)}
            last = "SELECT max(id) FROM cases WHERE scan < ? GROUP BY identity"
            rows = db.execute(f"SELECT {codec.OUTCOME_COLUMNS} FROM cases WHERE id IN ({last}) ORDER BY id", (scan,))
            return [codec.decode_outcome(row, scans[row["scan"]], environments[row["environment"]]) for row in rows]

    def identity_of(self, case_id: int) -> bytes | None:
        with self.connect() as db:
            return next((row[0] for row in db.execute("SELECT identity FROM cases WHERE id = ?", (case_id,))), None)

    def evidence(self, case_id: int) -> dict[str, Any]:
        with self.connect() as db:
            return codec.decode_evidence(
                db.execute("SELECT evidence FROM cases WHERE id = ?", (case_id,)).fetchone()[0]
            )

    def cases(self, outcomes: Sequence[Outcome]) -> list[Case]:
        """With the tensors and models that were kept for them. What several share is read and held once."""
        with self.connect() as db:

            @cache
            def blob(name: str | None) -> bytes | None:
                return db.execute("SELECT data FROM blobs WHERE digest = ?", (name,)).fetchone()[0] if name else None

            tensors = cache(lambda name: codec.unpack_tensors(blob(name) or b""))
            cases = []
            for outcome in outcomes:
                row = db.execute("SELECT tensors, model, expected FROM cases WHERE id = ?", (outcome.id,)).fetchone()
                subject = replace(outcome.case.subject, model=blob(row["model"]))
                expected = list(tensors(row["expected"]).values()) or None
                cases.append(Case(subject, outcome.config, tensors(row["tensors"]), expected))
        return cases

    def stamp(self) -> tuple[object, ...]:
        """Changes with what the file holds. Its time alone may not, between two quick writes."""
        with self.connect() as db:
            counts = db.execute(
                "SELECT (SELECT max(id) FROM cases), (SELECT total(finished + length(spec)) FROM scans), "
                "count(*), total(length(text)), count(mark) FROM notes"
            ).fetchone()
            return *counts, self.path.stat().st_mtime_ns

    def tally(self) -> tuple[str, int, int]:
        """The TensorRT of the results, their number, and how many of them fail."""
        with self.connect() as db:
            titles = {environment.title for environment in _environments(db).values()}
            counts = dict(db.execute("SELECT status, count(*) FROM cases WHERE current GROUP BY status").fetchall())
        return " and ".join(sorted(titles)), sum(counts.values()), sum(counts.get(status, 0) for status in FAILURES)

    def data_size(self, case_id: int) -> int:
        """The bytes of the tensors and model that were kept for a case."""
        with self.connect() as db:
            return db.execute(
                "SELECT total(length(data)) FROM blobs JOIN cases ON digest IN (tensors, model, expected) WHERE id = ?",
                (case_id,),
            ).fetchone()[0]

    def former_case(self, identity: bytes) -> str:
        """Words for a case that has left the run."""
        with self.connect() as db:
            row = db.execute("SELECT op, config FROM cases WHERE identity = ? ORDER BY id DESC", (identity,)).fetchone()
        if row is None:
            return "an unknown case"
        config = {name: value for name, value in json.loads(row["config"]).items() if value is not None}
        return f"{row['op']} {config['node'] if 'nodes' in config else label(config)}"

    def set_issues(self, issues: Sequence[KnownIssue]) -> None:
        """The run opens under these known issues from now on."""
        with self.connect(write=True) as db:
            for number, spec in db.execute("SELECT id, spec FROM scans ORDER BY id DESC LIMIT 1").fetchall():
                db.execute("UPDATE scans SET spec = ? WHERE id = ?", (codec.with_issues(spec, issues), number))

    def set_examination(self, scan: int, examination: Examination) -> None:
        with self.connect(write=True) as db:
            (spec,) = db.execute("SELECT spec FROM scans WHERE id = ?", (scan,)).fetchone()
            db.execute("UPDATE scans SET spec = ? WHERE id = ?", (codec.with_examination(spec, examination), scan))

    def move_to(self, path: PathLike) -> None:
        """Give a temporary run a file. Whoever holds this store then reads and writes there."""
        self.path, self.is_temporary = self.copy_to(path).path, False

    def copy_to(self, path: PathLike) -> "Store":
        target = user_path(path)
        _check_is_no_folder(path)
        if target.resolve().exists():
            raise FileTaken(f"{target} exists already; a run is never overwritten")
        with self.connect() as db:
            try:
                with drafting(target) as draft, closing(sqlite3.connect(draft)) as copy:
                    copy.execute("PRAGMA journal_mode = OFF")
                    db.backup(copy)
            except (OSError, sqlite3.Error) as error:
                raise StoreError(f"can't write to {target}: {getattr(error, 'strerror', error)}") from error
        return Store(target if target.is_file() else target.resolve())


def _scans(db: sqlite3.Connection) -> list[Scan]:
    return [codec.decode_scan(row) for row in db.execute("SELECT * FROM scans ORDER BY id")]


def _environments(db: sqlite3.Connection) -> dict[int, Environment]:
    return {number: codec.decode_environment(data) for number, data in db.execute("SELECT id, data FROM environments")}


def _environment_id(db: sqlite3.Connection, environment: Environment) -> int:
    data = codec.encode_environment(environment)
    db.execute("INSERT OR IGNORE INTO environments (data) VALUES (?)", (data,))
    return db.execute("SELECT id FROM environments WHERE data = ?", (data,)).fetchone()[0]


def _blob_id(db: sqlite3.Connection, data: bytes) -> str:
    name = codec.blob_name(data)
    db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, data))
    return name
