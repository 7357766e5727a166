"""Bringing a run file of an earlier format to today's. Only this module knows what those formats were.

Format 1 has a status and a sentence for each case. Format 3 adds reasons, patterns, versions of notes, and an audit
within its scan's JSON. Format 4 has facts in place of sentences, a model as a case with its findings as rows, and the
scan at which each result was replaced. The old sentences are all that those files hold, so here they are read.
Format 5 gives each case one number, and says who deleted a note.
"""

import json
import re
import sqlite3
from collections.abc import Iterable
from typing import Any

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.environment import Environment
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind, verdict_of
from trtlab.core.network import kinds_digest
from trtlab.core.outcome import Accuracy, Outcome
from trtlab.core.status import REASONS, SILENT_FAULTS, Pattern, Reason, Stage, Status
from trtlab.core.verdict import Verdict, signature_of
from trtlab.frontends.registry import front_end_of_model
from trtlab.judge.evidence import window_of
from trtlab.judge.patterns import how_shapes_differ, symptom_of
from trtlab.store import codec, rows
from trtlab.store.rows import Entry
from trtlab.store.scan import Scan

_POINT = re.compile(r"^at the \w+ shape .*?: ")
_SHAPES = re.compile(r"output(?: \d+)? has shape (\[[-\d, ]*\]), expected (\[[\d, ]*\])")
_TELLING_WORDS = {
    Reason.OUT_OF_MEMORY: "ran out of memory",
    Reason.LOST_ACCURACY: "this is lost accuracy",
    Reason.INPUTS_DONT_FIT: "the network can't run",
    Reason.OUTPUT_COUNT: " outputs, expected",
    Reason.OUTPUT_TYPE: " has type ",
    Reason.NO_REFERENCE: "ONNX Runtime",
}
# The statuses whose message is a quotation, each with its stage.
_QUOTING = {
    Status.INVALID: Stage.PREPARING,
    Status.REJECTED: Stage.CONVERTING,
    Status.BUILD_FAILED: Stage.BUILDING,
    Status.RUN_FAILED: Stage.RUNNING,
}


def upgrade(db: sqlite3.Connection) -> None:
    """Upgrades a file, within a transaction. Every copy of one file comes out the same."""
    _number_the_cases(db)
    db.execute("ALTER TABLE notes ADD COLUMN deleted_by TEXT")
    if db.execute("PRAGMA user_version").fetchone()[0] < 4:
        _upgrade_to_facts(db)
    db.execute(f"PRAGMA user_version = {codec.FORMAT_VERSION}")


def _number_the_cases(db: sqlite3.Connection) -> None:
    """A case keeps the number that users last saw, which was the row of its latest result."""
    db.execute("ALTER TABLE cases ADD COLUMN number INTEGER")
    db.execute("UPDATE cases SET number = (SELECT max(id) FROM cases same WHERE same.identity = cases.identity)")
    db.execute(codec.NUMBERS_INDEX)


def _upgrade_to_facts(db: sqlite3.Connection) -> None:
    _upgrade_notes(db)
    db.execute("ALTER TABLE cases ADD COLUMN retired INTEGER")
    db.execute("ALTER TABLE cases ADD COLUMN against TEXT")
    db.execute(codec.FINDINGS_TABLE)
    db.execute(codec.REACHES_TABLE)
    # Where no result of the same case followed, it was the next finished scan that took it out.
    db.execute(
        """UPDATE cases SET retired = coalesce(
            (SELECT later.scan FROM cases later
                WHERE later.identity = cases.identity AND later.id > cases.id ORDER BY later.id),
            (SELECT min(id) FROM scans WHERE id > cases.scan AND finished),
            (SELECT max(id) FROM scans)) WHERE NOT current"""
    )
    audits = {row["id"]: _upgrade_scan(db, row) for row in db.execute("SELECT * FROM scans").fetchall()}
    scans = {scan.id: scan for scan in rows.scans(db)}
    for row in db.execute("SELECT id, scan, status, message, figures, evidence FROM cases").fetchall():
        figures = _upgraded_figures(row, scans[row["scan"]].options.tolerance)
        db.execute("UPDATE cases SET figures = ? WHERE id = ?", (json.dumps(figures), row["id"]))
    for scan in scans.values():
        if audit := audits[scan.id]:
            rows.add(db, scan.id, [Entry(_model_outcome(db, scan, audit), codec.MODEL_IDENTITY, b"", {})])
        elif scan.finished:
            audited = [
                earlier.id
                for earlier in scans.values()
                if earlier.id < scan.id and not earlier.scope.has_same_model(scan.scope)
            ]
            db.executemany(
                "UPDATE cases SET current = 0, retired = ? WHERE current AND identity = ? AND scan = ?",
                [(scan.id, codec.MODEL_IDENTITY, earlier) for earlier in audited],
            )


def _upgrade_notes(db: sqlite3.Connection) -> None:
    present = {row["name"] for row in db.execute("PRAGMA table_info(notes)")}
    for column in (column for column in ("version", "cause", "editor") if column not in present):
        db.execute(f"ALTER TABLE notes ADD COLUMN {column} TEXT")
    for row in db.execute("SELECT * FROM notes").fetchall():
        content = json.dumps([row[key] for key in ("id", "written", "author", "mark", "text")], separators=(",", ":"))
        version = row["version"] or codec.digest(content.encode()).hex()
        cause = row["cause"] and json.dumps(_cause_key(row["cause"]))
        db.execute("UPDATE notes SET version = ?, cause = ? WHERE id = ?", (version, cause, row["id"]))


def _cause_key(words: str) -> dict[str, str]:
    """Reads a cause's key from "kind: title (rule)", where the title and the rule may hold brackets too."""
    kind, _, rest = words.partition(": ")
    openings = (place for place in reversed(range(len(rest))) if rest.startswith(" (", place))
    start = next((place for place in openings if rest.count("(", place) == rest.count(")", place)), len(rest))
    return {"kind": kind, "title": rest[:start], "rule": rest[start + 2 : -1]}


def _remarks(sentences: Iterable[str]) -> list[Fact]:
    return [fact("stored_gap" if "NOT checked" in text else "stored", text=text) for text in sentences]


def _upgrade_scan(db: sqlite3.Connection, row: Any) -> dict[str, Any] | None:
    """Returns the audit that the scan held, if any."""
    spec = json.loads(row["spec"])
    if "definition" in spec:
        spec["definitions"] = [spec.pop("definition")]
    functions = (
        value for op in spec.get("definitions", ()) for value in op["arguments"].values() if isinstance(value, dict)
    )
    for origin in (*spec.get("converters", {}).values(), *(function.get("origin", {}) for function in functions)):
        if "root" in origin:
            origin["roots"] = [origin.pop("root")]
    spec["notes"] = codec.encode_facts(_remarks(spec.get("notes", ())))
    if audit := spec.pop("audit", None):
        spec |= {"is_audit": True, "changes": audit["changes"], "notes": []}
        spec["axes"]["op"] = list(dict.fromkeys([row["title"], *spec["axes"]["op"]]))
    db.execute("UPDATE scans SET spec = ? WHERE id = ?", (json.dumps(spec), row["id"]))
    return audit


def _upgraded_figures(row: Any, tolerance: float) -> dict[str, Any]:
    figures, status, message = json.loads(row["figures"]), Status(row["status"]), row["message"]
    figures["notes"] = codec.encode_facts(_remarks(figures.get("notes", ())))
    if status is Status.PASSED:
        return figures
    if "reason" not in figures:
        figures |= codec.encode_verdict(_verdict_of_format_1(status, message))
    if status in SILENT_FAULTS and "layers_digest" not in figures and row["evidence"]:
        figures |= _from_evidence(message, codec.decode_evidence(row["evidence"]), status, tolerance)
    if status is Status.MISMATCH:
        figures.setdefault("pattern", Pattern.OTHER)
    return figures | {
        "facts": codec.encode_facts([quoted(message) if status in _QUOTING else fact("stored", text=message)])
    }


def _verdict_of_format_1(status: Status, message: str) -> Verdict:
    reasons = REASONS[status]
    reason = next((reason for reason in reasons if _TELLING_WORDS.get(reason, "\0") in message), reasons[0])
    if status in (Status.CRASHED, Status.TIMEOUT):
        stage = next((stage for stage in Stage if f"while {stage}" in message), Stage.CONVERTING)
        return Verdict(reason, stage, signature=signature_of(message.partition(": ")[0]))
    if reason is Reason.INPUTS_DONT_FIT:
        return Verdict(reason, Stage.EVALUATING, signature=signature_of(_POINT.sub("", message)))
    if shapes := _SHAPES.search(message):
        return Verdict(reason, Stage.COMPARING, signature=how_shapes_differ(*map(json.loads, shapes.groups())))
    if status in _QUOTING:
        return Verdict(reason, _QUOTING[status], signature=signature_of(message))
    return Verdict(reason, Stage.COMPARING)


def _model_outcome(db: sqlite3.Connection, scan: Scan, audit: dict[str, Any]) -> Outcome:
    """An audit of format 3 as its model's case. That format kept neither the model nor its sizes and inputs."""
    nodes = rows.outcomes(db, until=scan.id)
    alone = {node: outcome for outcome in nodes for node in outcome.case.nodes}
    findings = []
    for old in audit["findings"]:
        case = alone.get(old["node"])
        own = case.verdict if case and case.message and old["message"].endswith(case.message) else None
        facts, remedies = (fact("stored", text=old["message"]),), (fact("stored", text=old["advice"]),)
        findings.append(Finding(FindingKind(old["kind"]), old["node"], facts, old["op"], remedies, own))
    figures = codec.decode_figures(audit)
    settings = front_end_of_model("model.onnx").model_config({})
    settings |= {name: nodes[0].config[name] for name in settings if nodes}
    against = None if audit["truth"] in ("", "the same model in fp32") else audit["truth"]
    return Outcome(
        Case(
            Subject(Kind.MODEL, scan.scope.title),
            settings | {"max_error": None, "against": against, "input_sets": None},
        ),
        scan.options.depth or "build",
        nodes[0].environment if nodes else _environment_of(scan),
        verdict_of(findings),
        tuple(_remarks(audit["notes"])),
        Accuracy(figures.error),
        findings=tuple(findings),
        figures=figures,
    )


def _environment_of(scan: Scan) -> Environment:
    """An environment for an audit that judged no node, and so recorded no more of its machine than this."""
    options, version = scan.options, (scan.tensorrt or "").rpartition(" ")[2]
    return Environment(
        options.edition or "rtx",
        version,
        options.depth or "build",
        "",
        options.driver or "",
        None,
        None,
        0,
        None,
        [],
        [],
        {},
    )


def _from_evidence(message: str, evidence: dict[str, Any], status: Status, tolerance: float) -> dict[str, Any]:
    """What format 1 lacks, from the layers and the window of values that it keeps."""
    layers = ((layer["type"], layer["params"]) for layer in evidence.get("layers", ()))
    figures: dict[str, Any] = {"layers_digest": kinds_digest(layers)}
    if status == Status.MISMATCH and "ratios" in evidence:
        expected, actual, ratios = (window_of(evidence[side]) for side in ("expected", "actual", "ratios"))
        symptom = symptom_of(expected, actual, ratios / tolerance, _TELLING_WORDS[Reason.LOST_ACCURACY] in message)
        figures |= {"pattern": symptom.pattern, "detail": symptom.detail, "vague": symptom.is_vague}
    return figures
