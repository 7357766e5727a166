"""A run's SQLite file. What its columns hold is the codec's business."""

import json
import os
import sqlite3
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.environment import Environment
from trtlab.core.errors import FileTaken, StoreError, UsageError
from trtlab.core.files import PathLike, drafting, user_path
from trtlab.core.findings import Finding
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Reach
from trtlab.core.scratch import scratch_folder
from trtlab.core.values import encodable, label
from trtlab.store import codec, migrations, rows
from trtlab.store.known import KnownIssue
from trtlab.store.rows import Entry
from trtlab.store.scan import Scan

_BUSY_SECONDS = 60


@dataclass(frozen=True)
class Held:
    """The keys of a current result."""

    row: int
    identity: bytes
    fingerprint: bytes


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _check_is_no_folder(path: PathLike) -> None:
    if user_path(path).is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise UsageError(f"{path} is a folder; a run needs a file, such as {os.path.join(path, 'run.trtlab')}")


def _temporary_file(owner: object) -> Path:
    """It is deleted when its owner is."""
    handle, name = tempfile.mkstemp(suffix=".trtlab", dir=scratch_folder())
    os.close(handle)
    weakref.finalize(owner, Path(name).unlink, missing_ok=True)
    return Path(name)


class Store:
    """A run file. Each call opens its own connection, so any thread or process may read while a scan writes."""

    def __init__(self, path: PathLike | None, create: bool = False) -> None:
        """With no path, the file is temporary and goes with this object."""
        self.is_temporary = path is None
        path = _temporary_file(self) if path is None else path
        self._copy: tuple[object, Path] | None = None
        self._copying = threading.Lock()
        self.path = user_path(path).absolute()
        if not create and not self.path.is_file():
            raise UsageError(f"there is no run file {path}")
        if create:
            _check_is_no_folder(path)
            self._create()
        with self._transaction(self.path, write=False) as db:
            self._format_of(db)

    @contextmanager
    def connect(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """A file of an earlier format is upgraded by the first write. Until then, an upgraded copy is read."""
        with self._transaction(self.path, write) as db:
            if self._format_of(db) == codec.FORMAT_VERSION:
                yield db
            elif write:
                migrations.upgrade(db)
                yield db
            else:
                with self._transaction(self._upgraded_copy(db), write=False) as copy:
                    yield copy

    def _upgraded_copy(self, db: sqlite3.Connection) -> Path:
        status = self.path.stat()
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        with self._copying:
            if self._copy is None or self._copy[0] != stamp:
                path = _temporary_file(self)
                with closing(sqlite3.connect(path)) as copy:
                    db.backup(copy)
                with self._transaction(path, write=True) as copy:
                    migrations.upgrade(copy)
                self._copy = stamp, path
            return self._copy[1]

    def _format_of(self, db: sqlite3.Connection) -> int:
        """Raises StoreError for a file that is no whole run of a known format."""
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
        return version

    @contextmanager
    def _transaction(self, path: Path, write: bool, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        address = f"{path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)) as db, db:
                db.row_factory = sqlite3.Row
                db.execute(f"PRAGMA synchronous = {'OFF' if self.is_temporary else 'NORMAL'}")
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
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
        with self._transaction(self.path, write=True, mode="rwc") as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:  # another scan may be first
                for statement in codec.SCHEMA:
                    db.execute(statement)

    def begin_scan(self, scan: Scan, check: Callable[[list[Scan], list[Environment]], None]) -> int:
        """`check` sees what the file holds, and may raise. No other scan can begin in the meantime."""
        with self.connect(write=True) as db:
            check(rows.scans(db), list(rows.environments(db).values()))
            row = (_now(), encodable(scan.scope.title), codec.encode_scan(scan))
            return db.execute("INSERT INTO scans (started, title, spec) VALUES (?, ?, ?)", row).lastrowid or 0

    def finish_scan(self, scan: int) -> None:
        with self.connect(write=True) as db:
            db.execute("UPDATE scans SET finished = 1 WHERE id = ?", (scan,))

    def add(self, scan: int, entries: Sequence[Entry], reaches: Mapping[int, Reach] | None = None) -> None:
        """`reaches` are those of earlier results that still stand, by their rows."""
        with self.connect(write=True) as db:
            rows.add(db, scan, entries)
            rows.add_reaches(db, scan, reaches or {})

    def reaches(self, until: int | None = None) -> dict[int, Reach]:
        with self.connect() as db:
            return rows.reaches(db, until)

    def retire(self, retired: Iterable[int], scan: int, notes_go_to: Mapping[bytes, bytes] | None = None) -> None:
        """Move results into the history, as of a scan. `notes_go_to` hands the notes of one identity on to another."""
        with self.connect(write=True) as db:
            db.executemany(
                "UPDATE cases SET current = 0, retired = ? WHERE id = ? AND current", [(scan, row) for row in retired]
            )
            db.executemany("UPDATE notes SET identity = ?2 WHERE identity = ?1", list((notes_go_to or {}).items()))

    def held(self) -> list[Held]:
        with self.connect() as db:
            return [Held(*row) for row in db.execute("SELECT id, identity, fingerprint FROM cases WHERE current")]

    def scans(self) -> list[Scan]:
        with self.connect() as db:
            return rows.scans(db)

    def outcomes(self, after: int = 0, until: int | None = None) -> tuple[list[Outcome], set[int]]:
        """The results above the row `after` that stand now or after the scan `until`, and earlier rows that don't."""
        with self.connect() as db:
            query = f"SELECT id FROM cases WHERE id <= :after AND NOT {rows.STANDING}"
            replaced = {row[0] for row in db.execute(query, {"after": after, "until": until})}
            return rows.outcomes(db, after, until), replaced

    def holds(self, outcome: Outcome) -> bool:
        with self.connect() as db:
            query = "SELECT 1 FROM cases WHERE id = ? AND identity = ?"
            return db.execute(query, (outcome.row, outcome.identity)).fetchone() is not None

    def renumbered(self, former: int) -> int | None:
        """Before format 5, each result had a number of its own, which someone may have written down."""
        with self.connect() as db:
            found = db.execute("SELECT number FROM cases WHERE id = ? AND id < number", (former,)).fetchone()
        return found and found[0]

    def evidence(self, outcome: Outcome) -> dict[str, Any]:
        with self.connect() as db:
            return codec.decode_evidence(
                db.execute("SELECT evidence FROM cases WHERE id = ?", (outcome.row,)).fetchone()[0]
            )

    def cases(self, outcomes: Sequence[Outcome]) -> list[Case]:
        """The outcomes' cases, with the tensors and models that were kept for them."""
        with self.connect() as db:
            query = "SELECT tensors, model, expected, against FROM cases WHERE id = ?"
            return _with_data(
                db, [(outcome.case, db.execute(query, (outcome.row,)).fetchone()) for outcome in outcomes]
            )

    def example(self, outcome: Outcome, finding: Finding) -> Case:
        """The subgraph that shows one of a model's findings, with its data."""
        assert finding.example
        with self.connect() as db:
            query = (
                'SELECT tensors, model, NULL AS expected, NULL AS against FROM findings WHERE "case" = ? AND node = ?'
            )
            return _with_data(db, [(finding.example, db.execute(query, (outcome.row, finding.node)).fetchone())])[0]

    def stamp(self) -> tuple[object, ...]:
        """Changes with what the file holds. Its time alone may not, between two quick writes."""
        with self.connect() as db:
            counts = db.execute(
                "SELECT (SELECT max(id) FROM cases), (SELECT total(finished + length(spec)) FROM scans), "
                "count(*), total(length(text)), count(mark) FROM notes"
            ).fetchone()
            return *counts, self.path.stat().st_mtime_ns

    def tally(self, until: int | None = None) -> dict[str, int]:
        """How many results have each status: now, or after the scan `until`."""
        with self.connect() as db:
            return dict(
                db.execute(
                    f"SELECT status, count(*) FROM cases WHERE {rows.STANDING} GROUP BY status", {"until": until}
                ).fetchall()
            )

    def has_replaced(self, scan: int) -> bool:
        """Whether a scan has moved results of earlier ones into the history."""
        with self.connect() as db:
            return bool(db.execute("SELECT 1 FROM cases WHERE retired = ?1 AND scan < ?1", (scan,)).fetchone())

    def environments(self) -> list[Environment]:
        with self.connect() as db:
            return list(rows.environments(db).values())

    def data_size(self, outcome: Outcome) -> int:
        """The bytes of the tensors and model that were kept for a case."""
        with self.connect() as db:
            return db.execute(
                "SELECT total(length(data)) FROM blobs JOIN cases ON digest IN (tensors, model, expected, "
                "against) WHERE id = ?",
                (outcome.row,),
            ).fetchone()[0]

    def former_case(self, identity: bytes) -> str:
        """Words for a case that has left the run."""
        with self.connect() as db:
            row = db.execute("SELECT op, config FROM cases WHERE identity = ? ORDER BY id DESC", (identity,)).fetchone()
        if row is None or identity == codec.MODEL_IDENTITY:
            return row["op"] if row else "an unknown case"
        config = {name: value for name, value in json.loads(row["config"]).items() if value is not None}
        return f"{row['op']} {config['node'] if 'nodes' in config else label(config)}"

    def set_issues(self, issues: Sequence[KnownIssue]) -> None:
        """The run opens under these known issues from now on."""
        with self.connect(write=True) as db:
            for number, spec in db.execute("SELECT id, spec FROM scans ORDER BY id DESC LIMIT 1").fetchall():
                db.execute("UPDATE scans SET spec = ? WHERE id = ?", (codec.with_issues(spec, issues), number))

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


def _with_data(db: sqlite3.Connection, cases: list[tuple[Case, Any]]) -> list[Case]:
    """Each case comes with the row that names its blobs. What several share is read and held once."""

    @cache
    def blob(name: str | None) -> bytes | None:
        return db.execute("SELECT data FROM blobs WHERE digest = ?", (name,)).fetchone()[0] if name else None

    tensors = cache(lambda name: codec.unpack_tensors(blob(name) or b""))
    filled = []
    for case, row in cases:
        subject = replace(case.subject, model=blob(row["model"]))
        if case.is_model:
            against = case.config["against"] and Subject(Kind.MODEL, case.config["against"], blob(row["against"]))
            filled.append(
                Case(subject, case.config, input_sets=codec.unpack_sets(tensors(row["tensors"])), against=against)
            )
        else:
            filled.append(
                Case(subject, case.config, tensors(row["tensors"]), list(tensors(row["expected"]).values()) or None)
            )
    return filled
