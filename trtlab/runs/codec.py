"""The run file's format: the one place that knows what each stored field is called.

A run holds data only: JSON, and tensors as ONNX messages. Format 2 added keys to that JSON, and format 3 columns to
`notes`. What an older file lacks is derived as it is read.
Renaming a field of a class changes nothing here.
"""

import hashlib
import json
import re
import sqlite3
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import onnx
from onnx import numpy_helper

from trtlab.core.audit import Change, Examination, Finding, FindingKind, OutputError, Reading
from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array
from trtlab.core.environment import Environment
from trtlab.core.errors import StoreError
from trtlab.core.files import RUN_MARK
from trtlab.core.network import kinds_digest
from trtlab.core.options import Options
from trtlab.core.outcome import Accuracy, Build, Digests, Outcome, Timing
from trtlab.core.status import REASONS, Pattern, Reason, Stage, Status
from trtlab.core.values import encodable
from trtlab.core.verdict import Symptom, Verdict, signature_of
from trtlab.judge.evidence import window_of
from trtlab.judge.patterns import how_shapes_differ, symptom_of
from trtlab.runs.known import KnownIssue
from trtlab.runs.notes import Note
from trtlab.runs.scan import ModelFile, Scan, Scope
from trtlab.workers.origins import OpOrigin, Origin

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(RUN_MARK)
SCHEMA = (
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
    f"PRAGMA application_id = {APPLICATION_ID}",
)
_LATER_NOTE_COLUMNS = ("version", "cause", "editor")


def upgrade(db: sqlite3.Connection) -> None:
    """Bring a file to today's format, within the transaction that first writes to it."""
    if db.execute("PRAGMA user_version").fetchone()[0] == FORMAT_VERSION:
        return
    present = {row["name"] for row in db.execute("PRAGMA table_info(notes)")}
    for column in _LATER_NOTE_COLUMNS:
        if column not in present:
            db.execute(f"ALTER TABLE notes ADD COLUMN {column} TEXT")
    for note in map(decode_note, db.execute("SELECT * FROM notes").fetchall()):
        db.execute("UPDATE notes SET version = ? WHERE id = ?", (note.version, note.id))
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


class _Fields:
    """Moves a flat class to and from JSON, through a table from each stored key to the field that it stands for."""

    def __init__(self, cls: type, *same: str, **renamed: str) -> None:
        self._cls, self._fields = cls, {key: key for key in same} | renamed

    def encode(self, value: Any) -> dict[str, Any]:
        return {key: getattr(value, field) for key, field in self._fields.items()}

    def decode(self, data: dict[str, Any]) -> Any:
        return self._cls(**{field: data[key] for key, field in self._fields.items() if key in data})


_ACCURACY = _Fields(Accuracy, "error", "max_abs_error", "max_rel_error")
_BUILD = _Fields(
    Build,
    *("engine_size", "kernels", "kernel_count", "ran_quantized", "screened"),
    build_time="seconds",
    build_reused="reused",
)
_TIMING = _Fields(
    Timing,
    *("noisy", "launch_bound", "cuda_graph", "batch", "operations", "bytes"),
    compile_time="compile_seconds",
    latency="median_ms",
    latency_p95="p95_ms",
    latency_spread="spread",
)
_DIGESTS = _Fields(Digests, network_digest="network", expected_digest="expected", layers_digest="layers")
_ENVIRONMENT = _Fields(
    Environment,
    *("edition", "version", "deepest", "obstacle", "driver", "gpu", "gpu_arch", "gpu_count", "cuda", "archs"),
    *("builder_flags", "packages", "caveat"),
)
_OPTIONS = _Fields(
    Options,
    *("depth", "edition", "driver", "rtol", "atol", "tolerance", "timeout", "baseline", "plugins", "timing_budget"),
)
_ISSUE = _Fields(KnownIssue, "reason", "op", "when", "status", "note", "pattern", "message")
_NOTE = _Fields(Note, "id", "identity", "written", "author", "mark", "text", *_LATER_NOTE_COLUMNS)
_FINDING = _Fields(Finding, "kind", "node", "message", "op", "advice")
_OUTPUT_ERROR = _Fields(OutputError, "name", "error", "limit")
_CHANGE = _Fields(Change, "node", "op", "message")
_READING = _Fields(Reading, "node", "op", "dtype", "error", "peak")
_MODEL_FILE = _Fields(ModelFile, "path", "digest", "from_run")


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


def blob_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def identity(case: Case, packed_tensors_digest: bytes) -> bytes:
    """What makes two cases the same one. Notes hang on it, so it can never change.

    A node stays itself when its model's weights or inputs change.
    """
    config = json.dumps([case.op, case.config], sort_keys=True).encode()
    return digest(config, digest(packed_tensors_digest, b"")) if case.is_op else digest(config)


def pack_tensors(tensors: dict[str, Array]) -> bytes:
    protos = [numpy_helper.from_array(array, name) for name, array in tensors.items()]
    return onnx.GraphProto(initializer=protos).SerializeToString()


def unpack_tensors(data: bytes) -> dict[str, Array]:
    protos = onnx.GraphProto.FromString(data).initializer
    if any(proto.external_data for proto in protos):
        raise StoreError("a tensor in the run file points to another file")
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


def encode_environment(environment: Environment) -> str:
    return _json(_ENVIRONMENT.encode(environment))


def decode_environment(text: str) -> Environment:
    return _ENVIRONMENT.decode(json.loads(text))


def encode_note(note: Note) -> dict[str, Any]:
    return _NOTE.encode(note) | {"id": note.id or None}


def decode_note(row: Any) -> Note:
    data = dict(row)
    if not data.get("version"):  # every copy of an older file derives the same one
        data["version"] = digest(
            _json([data[key] for key in ("id", "written", "author", "mark", "text")]).encode()
        ).hex()
    return _NOTE.decode(data)


def with_issues(spec: str, issues: Iterable[KnownIssue]) -> str:
    """The column `spec` of `scans`, with other known issues."""
    return _json(json.loads(spec) | {"known": list(map(_ISSUE.encode, issues))})


def with_examination(spec: str, examination: Examination) -> str:
    """The column `spec` of `scans`, with what an audit found."""
    audit = {
        "findings": list(map(_FINDING.encode, examination.findings)),
        "outputs": list(map(_OUTPUT_ERROR.encode, examination.outputs)),
        "readings": list(map(_READING.encode, examination.readings)),
        "points": examination.points,
        "notes": examination.notes,
        "truth": examination.truth,
        "changes": list(map(_CHANGE.encode, examination.changes)),
    }
    return _json(json.loads(spec) | {"audit": audit})


def _decode_examination(data: dict[str, Any]) -> Examination:
    return Examination(
        tuple(_FINDING.decode(finding | {"kind": FindingKind(finding["kind"])}) for finding in data["findings"]),
        tuple(map(_OUTPUT_ERROR.decode, data["outputs"])),
        tuple(map(_READING.decode, data["readings"])),
        tuple(data["points"]),
        tuple(data["notes"]),
        data["truth"],
        tuple(map(_CHANGE.decode, data["changes"])),
    )


def decode_evidence(data: bytes | None) -> dict[str, Any]:
    return json.loads(zlib.decompress(data)) if data else {}


def encode_outcome(outcome: Outcome) -> dict[str, Any]:
    """The columns of `cases` that an outcome fills."""
    verdict = outcome.verdict
    figures = {
        **_ACCURACY.encode(outcome.accuracy),
        **_BUILD.encode(outcome.build),
        **_TIMING.encode(outcome.timing),
        **_DIGESTS.encode(outcome.digests),
        "ort_cpu_time": outcome.reference_ms,
        "layers_status": outcome.layers_status,
        "blame": outcome.blame,
        "notes": outcome.notes,
    }
    if verdict.status is not Status.PASSED:
        figures |= {"reason": verdict.reason, "stage": verdict.stage.name, "signature": verdict.signature}
    if verdict.symptom:
        figures |= {
            "pattern": verdict.symptom.pattern,
            "detail": verdict.symptom.detail,
            "vague": verdict.symptom.is_vague or None,
        }
    return {
        "op": encodable(outcome.op),
        "config": _json(outcome.config),
        "depth": outcome.depth,
        "status": outcome.status,
        "message": outcome.message,
        "figures": _json({key: value for key, value in figures.items() if value not in (None, "", ())}),
        "evidence": zlib.compress(_json(outcome.evidence).encode()) if outcome.evidence else None,
    }


OUTCOME_COLUMNS = """id, scan, identity, environment, op, config, depth, status, message, figures, tensors,
    CASE WHEN status IN ('mismatch', 'wrong_shape') AND NOT instr(figures, '"layers_digest"') THEN evidence END
    AS older_evidence"""


def decode_outcome(row: Any, scan: Scan, environment: Environment) -> Outcome:
    """From a row of OUTCOME_COLUMNS."""
    kind, tolerance = scan.scope.kind, scan.options.tolerance
    figures = json.loads(row["figures"])
    if row["older_evidence"]:
        figures |= _from_evidence(row["message"], decode_evidence(row["older_evidence"]), row["status"], tolerance)
    return Outcome(
        Case(Subject(kind, row["op"]), json.loads(row["config"])),
        row["depth"],
        environment,
        _decode_verdict(Status(row["status"]), row["message"], figures),
        notes=tuple(figures.get("notes", ())),
        accuracy=_ACCURACY.decode(figures),
        build=_BUILD.decode(figures),
        timing=_TIMING.decode(figures),
        reference_ms=figures.get("ort_cpu_time"),
        layers_status=figures.get("layers_status"),
        blame=figures.get("blame"),
        digests=_DIGESTS.decode(figures),
        id=row["id"],
        scan=row["scan"],
        identity=row["identity"],
        tensor_set=row["tensors"][:8] if row["tensors"] and kind is Kind.OP else None,
    )


def _decode_verdict(status: Status, message: str, figures: dict[str, Any]) -> Verdict:
    if "reason" in figures:
        verdict = Verdict(Reason(figures["reason"]), Stage[figures["stage"]], message, figures.get("signature", ""))
    else:
        verdict = _verdict_of_format_1(status, message)
    if status is not Status.MISMATCH:
        return verdict
    return replace(
        verdict,
        symptom=Symptom(
            Pattern(figures.get("pattern", Pattern.OTHER)), figures.get("detail", ""), figures.get("vague", False)
        ),
    )


def _from_evidence(message: str, evidence: dict[str, Any], status: str, tolerance: float) -> dict[str, Any]:
    """What format 1 lacks, from the layers and the window of values that it keeps."""
    layers = ((layer["type"], layer["params"]) for layer in evidence.get("layers", ()))
    figures: dict[str, Any] = {"layers_digest": kinds_digest(layers)}
    if status == Status.MISMATCH and "ratios" in evidence:
        expected, actual, ratios = (window_of(evidence[side]) for side in ("expected", "actual", "ratios"))
        symptom = symptom_of(expected, actual, ratios / tolerance, _TELLING_WORDS[Reason.LOST_ACCURACY] in message)
        figures |= {"pattern": symptom.pattern, "detail": symptom.detail, "vague": symptom.is_vague}
    return figures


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
_STAGES = {
    Status.INVALID: Stage.PREPARING,
    Status.REJECTED: Stage.CONVERTING,
    Status.BUILD_FAILED: Stage.BUILDING,
    Status.RUN_FAILED: Stage.RUNNING,
}


def _verdict_of_format_1(status: Status, message: str) -> Verdict:
    """Format 1 has only the status and the sentence."""
    reasons = REASONS[status]
    reason = next((reason for reason in reasons if _TELLING_WORDS.get(reason, "\0") in message), reasons[0])
    if status in (Status.CRASHED, Status.TIMEOUT):
        stage = next((stage for stage in Stage if f"while {stage}" in message), Stage.CONVERTING)
        return Verdict(reason, stage, message, signature_of(message.partition(": ")[0]))
    if reason is Reason.INPUTS_DONT_FIT:
        return Verdict(reason, Stage.EVALUATING, message, signature_of(_POINT.sub("", message)))
    if shapes := _SHAPES.search(message):
        return Verdict(reason, Stage.COMPARING, message, how_shapes_differ(*map(json.loads, shapes.groups())))
    if status in _STAGES:
        return Verdict(reason, _STAGES[status], message, signature_of(message))
    return Verdict(reason, Stage.COMPARING, message)


def encode_scan(scan: Scan) -> str:
    """The column `spec` of `scans`."""
    scope = scan.scope
    return _json(
        {
            "replaces": scope.kind is Kind.NODE,
            "axes": scope.axes,
            "fixed": scope.fixed,
            "grids": scope.grids,
            "grid_size": scope.grid_size,
            "sample": scope.sample,
            "sample_seed": scope.sample_seed,
            "converters": {name: _encode_origin(origin) for name, origin in scope.converters.items()},
            "definitions": [_encode_op_origin(origin) for origin in scope.user_ops.values()],
            "model_file": scope.model_file and _MODEL_FILE.encode(scope.model_file),
            "notes": scope.notes,
            "options": _OPTIONS.encode(scan.options),
            "tensorrt": scan.tensorrt,
            "known": [_ISSUE.encode(issue) for issue in scan.issues],
        }
    )


def decode_scan(row: Any) -> Scan:
    data = json.loads(row["spec"])
    user_ops = map(_decode_op_origin, [data["definition"]] if "definition" in data else data.get("definitions", ()))
    scope = Scope(
        row["title"],
        Kind.NODE if data.get("replaces") else Kind.OP,
        data["axes"],
        fixed=data.get("fixed", {}),
        grids=data.get("grids", {}),
        grid_size=data.get("grid_size"),
        sample=data.get("sample"),
        sample_seed=data.get("sample_seed", 0),
        converters={name: _decode_origin(origin) for name, origin in data.get("converters", {}).items()},
        user_ops={origin.values["name"]: origin for origin in user_ops},
        model_file=_MODEL_FILE.decode(data["model_file"]) if data.get("model_file") else None,
        notes=tuple(data.get("notes", ())),
    )
    issues = tuple(map(_ISSUE.decode, data.get("known", ())))
    options = _OPTIONS.decode(data["options"])
    examination = _decode_examination(data["audit"]) if "audit" in data else None
    state = (row["id"], row["started"], bool(row["finished"]), examination)
    return Scan(scope, options, data.get("tensorrt"), issues, *state)


def _encode_origin(origin: Origin) -> dict[str, Any]:
    return {
        "name": origin.name,
        "module": origin.module,
        "imports": origin.imports,
        "source": origin.statements,
        "roots": origin.roots,
        "obstacle": origin.obstacle,
    }


def _decode_origin(data: dict[str, Any]) -> Origin:
    roots = [data["root"]] if "root" in data else data.get("roots", ())
    imports, statements = tuple(data.get("imports", ())), tuple(data.get("source", ()))
    return Origin(data["name"], data.get("module"), imports, statements, tuple(roots), data.get("obstacle"))


def _encode_op_origin(origin: OpOrigin) -> dict[str, Any]:
    functions = {name: {"origin": _encode_origin(function)} for name, function in origin.functions.items()}
    return {"arguments": origin.values | functions}


def _decode_op_origin(data: dict[str, Any]) -> OpOrigin:
    values, functions = {}, {}
    for name, value in data["arguments"].items():
        if name != "axes" and isinstance(value, dict):
            functions[name] = _decode_origin(value["origin"])
        else:
            values[name] = value
    return OpOrigin(values, functions)
