"""Reading and adding the rows of a run file, within a transaction that the caller holds."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from trtlab.core.environment import Environment
from trtlab.core.findings import Finding
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Reach
from trtlab.store import codec
from trtlab.store.scan import Scan

# Whether a result stands: now, or else after the scan `until`.
STANDING = "CASE WHEN :until IS NULL THEN current ELSE scan <= :until AND (current OR retired > :until) END"


@dataclass(frozen=True)
class Entry:
    """A result on its way into the file."""

    outcome: Outcome
    identity: bytes
    fingerprint: bytes
    blobs: dict[str, bytes]  # by column


def scans(db: sqlite3.Connection) -> list[Scan]:
    return [codec.decode_scan(row) for row in db.execute("SELECT * FROM scans ORDER BY id")]


def environments(db: sqlite3.Connection) -> dict[int, Environment]:
    return {number: codec.decode_environment(data) for number, data in db.execute("SELECT id, data FROM environments")}


def _environment_id(db: sqlite3.Connection, environment: Environment) -> int:
    data = codec.encode_environment(environment)
    db.execute("INSERT OR IGNORE INTO environments (data) VALUES (?)", (data,))
    return db.execute("SELECT id FROM environments WHERE data = ?", (data,)).fetchone()[0]


def _blob_id(db: sqlite3.Connection, data: bytes) -> str:
    name = codec.blob_name(data)
    db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, data))
    return name


def outcomes(db: sqlite3.Connection, after: int = 0, until: int | None = None) -> list[Outcome]:
    """The results in rows above `after` that stand now, or that stood after the scan `until`. They lack evidence."""
    machines, by_id = environments(db), {scan.id: scan for scan in scans(db)}
    findings: dict[int, list[Finding]] = {}
    for row in db.execute('SELECT * FROM findings WHERE "case" > ? ORDER BY id', (after,)):
        findings.setdefault(row["case"], []).append(codec.decode_finding(row))
    query = f"SELECT {codec.OUTCOME_COLUMNS} FROM cases WHERE id > :after AND {STANDING} ORDER BY id"
    return [
        codec.decode_outcome(row, by_id[row["scan"]], machines[row["environment"]], findings.get(row["id"], ()))
        for row in db.execute(query, {"after": after, "until": until})
    ]


def _number_for(db: sqlite3.Connection, identity: bytes) -> int:
    query = """SELECT coalesce(
        (SELECT number FROM cases WHERE identity = ? LIMIT 1), (SELECT max(number) + 1 FROM cases), 1)"""
    return db.execute(query, (identity,)).fetchone()[0]


def add(db: sqlite3.Connection, scan: int, entries: Sequence[Entry]) -> None:
    """Each result takes the place of the current one of its case, which stays in the history."""
    machines = {id(entry.outcome.environment): entry.outcome.environment for entry in entries}
    numbers = {key: _environment_id(db, environment) for key, environment in machines.items()}
    blob_id, reaches = cache(partial(_blob_id, db)), {}
    for entry in entries:
        keys = {"identity": entry.identity, "fingerprint": entry.fingerprint, "number": _number_for(db, entry.identity)}
        keys_and_blobs = keys | {column: blob_id(data) for column, data in entry.blobs.items()}
        place = {"scan": scan, "environment": numbers[id(entry.outcome.environment)]}
        db.execute("UPDATE cases SET current = 0, retired = ? WHERE identity = ? AND current", (scan, entry.identity))
        case = _insert(db, "cases", codec.encode_outcome(entry.outcome) | place | keys_and_blobs)
        if entry.outcome.reach:
            reaches[case] = entry.outcome.reach
        for finding in entry.outcome.findings:
            blobs = codec.model_blobs(finding.example) if finding.example else {}
            example = {column: blob_id(data) for column, data in blobs.items()}
            _insert(db, "findings", codec.encode_finding(finding) | example | {'"case"': case})
    add_reaches(db, scan, reaches)


def add_reaches(db: sqlite3.Connection, scan: int, reaches: Mapping[int, Reach]) -> None:
    """By the row of the result. Most cases share theirs with many others."""
    blob_id = cache(partial(_blob_id, db))
    names = {reach: blob_id(codec.encode_reach(reach, blob_id)) for reach in set(reaches.values())}
    rows = [(case, scan, names[reach]) for case, reach in reaches.items()]
    db.executemany('INSERT INTO reaches ("case", scan, reach) VALUES (?, ?, ?)', rows)


def reaches(db: sqlite3.Connection, until: int | None = None) -> dict[int, Reach]:
    """By the row of the result, what its case ran when it was last converted. The latest come last."""

    def blob(name: str) -> bytes:
        return db.execute("SELECT data FROM blobs WHERE digest = ?", (name,)).fetchone()[0]

    text_of = cache(lambda name: codec.decode_text(blob(name)))
    reach_of = cache(lambda name: codec.decode_reach(blob(name), text_of))
    query = """SELECT "case", reach, max(id) AS last FROM reaches
        WHERE ?1 IS NULL OR scan <= ?1 GROUP BY "case" ORDER BY last"""
    return {case: reach_of(name) for case, name, _ in db.execute(query, (until,)).fetchall()}


def _insert(db: sqlite3.Connection, table: str, row: dict[str, Any]) -> int:
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(statement, [*row.values()]).lastrowid or 0
