"""The run file's format: the one place that knows what each stored field is called.

A run holds data only: JSON, and tensors as ONNX messages. Renaming a field of a class changes nothing here.
Files of an earlier format are the business of `migrations`.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import onnx
from onnx import numpy_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array, Feed
from trtlab.core.environment import Environment
from trtlab.core.errors import StoreError
from trtlab.core.facts import Fact, Facts
from trtlab.core.files import RUN_MARK
from trtlab.core.findings import Change, Finding, FindingKind, ModelFigures, NodeFigures, OutputError, Reading
from trtlab.core.limits import MAX_KEPT_INPUT_BYTES, MAX_KEPT_MODEL_BYTES
from trtlab.core.options import Options
from trtlab.core.origin import OpOrigin, Origin
from trtlab.core.outcome import Accuracy, Build, Digests, Outcome, Timing
from trtlab.core.reach import Reach, Source, Visit
from trtlab.core.status import Pattern, Reason, Stage, Status
from trtlab.core.values import encodable
from trtlab.core.verdict import Symptom, Verdict
from trtlab.store.known import KnownIssue
from trtlab.store.notes import CauseKey, Note
from trtlab.store.scan import ModelFile, Scan, Scope

FORMAT_VERSION = 5
APPLICATION_ID = int.from_bytes(RUN_MARK)
FINDINGS_TABLE = """CREATE TABLE findings (
    id INTEGER PRIMARY KEY, "case" INTEGER, kind TEXT, node TEXT, op TEXT, data TEXT, model TEXT, tensors TEXT)"""
# What a case ran of its converter, as a blob. A later scan adds a row where edited code gave the same result.
REACHES_TABLE = 'CREATE TABLE reaches (id INTEGER PRIMARY KEY, "case" INTEGER, scan INTEGER, reach TEXT)'
NUMBERS_INDEX = "CREATE INDEX cases_by_number ON cases (number)"
SCHEMA = (
    "CREATE TABLE scans (id INTEGER PRIMARY KEY, started TEXT, title TEXT, spec TEXT, finished INTEGER DEFAULT 0)",
    "CREATE TABLE environments (id INTEGER PRIMARY KEY, data TEXT UNIQUE)",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB)",
    # `identity` names a case; `fingerprint` adds all else that can change its result.
    # `number` is what users call it by. All results of one case share it.
    # No result is deleted. One that a scan replaces has `current` off, and that scan's id in `retired`.
    """CREATE TABLE cases (
        id INTEGER PRIMARY KEY, scan INTEGER, environment INTEGER, identity BLOB, fingerprint BLOB,
        current INTEGER DEFAULT 1, op TEXT, config TEXT, depth TEXT, status TEXT, message TEXT, figures TEXT,
        evidence BLOB, tensors TEXT, model TEXT, expected TEXT, retired INTEGER, against TEXT, number INTEGER)""",
    "CREATE INDEX cases_by_identity ON cases (identity)",
    NUMBERS_INDEX,
    FINDINGS_TABLE,
    REACHES_TABLE,
    """CREATE TABLE notes (
        id INTEGER PRIMARY KEY, identity BLOB, written TEXT, author TEXT, mark TEXT, text TEXT,
        version TEXT, cause TEXT, editor TEXT, deleted_by TEXT)""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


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
_NOTE = _Fields(Note, "id", "identity", "written", "author", "mark", "text", "version", "cause", "editor", "deleted_by")
_CAUSE_KEY = _Fields(CauseKey, "kind", "title", "rule")
_OUTPUT_ERROR = _Fields(OutputError, "name", "error", "limit", "part_error", "part_limit", "changed_winners", "rows")
_CHANGE = _Fields(Change, "node", "op", "message")
_READING = _Fields(Reading, "node", "op", "dtype", "error", "peak", "only_moves")
_NODE = _Fields(
    NodeFigures,
    "node",
    "op",
    "module",
    "ran_as",
    "is_weight",
    "clipped",
    "cost",
    "is_compared",
    "is_built",
    "gives",
    "reads",
)
_MODEL_FILE = _Fields(ModelFile, "path", "digest", "from_run")


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


MODEL_IDENTITY = digest(b"the whole model")


def blob_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


# Parameters that built-in ops have gained. While one is unset, a case is the one that it was without it.
_LATER_SIZES = frozenset({"runtime_weights", "subscripts", "index_shape", "values_are"})


def identity(case: Case, packed_tensors_digest: bytes) -> bytes:
    """What makes two cases the same one. Notes hang on it, so it can never change.

    A node stays itself when its model's weights or inputs change, and a file has only one whole model at a time.
    """
    if case.is_model:
        return MODEL_IDENTITY
    later = _LATER_SIZES if case.op.startswith("torch.") else ()
    named = {name: value for name, value in case.config.items() if value is not None or name not in later}
    config = json.dumps([case.op, named], sort_keys=True).encode()
    return digest(config, digest(packed_tensors_digest, b"")) if case.is_op else digest(config)


def pack_tensors(tensors: dict[str, Array]) -> bytes:
    protos = [numpy_helper.from_array(array, name) for name, array in tensors.items()]
    return onnx.GraphProto(initializer=protos).SerializeToString()


def unpack_tensors(data: bytes) -> dict[str, Array]:
    protos = onnx.GraphProto.FromString(data).initializer
    if any(proto.external_data for proto in protos):
        raise StoreError("a tensor in the run file points to another file")
    return {proto.name: numpy_helper.to_array(proto) for proto in protos}


def _pack_sets(sets: Sequence[Feed]) -> bytes:
    return pack_tensors({f"{number}/{name}": array for number, feed in enumerate(sets) for name, array in feed.items()})


def unpack_sets(tensors: Feed) -> tuple[Feed, ...]:
    sets: dict[str, Feed] = {}
    for key, array in tensors.items():
        number, _, name = key.partition("/")
        sets.setdefault(number, {})[name] = array
    return tuple(sets.values())


def model_blobs(case: Case) -> dict[str, bytes]:
    """By column: what is kept of a whole model's case. Its inputs exist nowhere else, so they have the wider limit."""
    blobs = {
        column: subject.model
        for column, subject in {"model": case.subject, "against": case.against}.items()
        if subject and subject.model and not subject.mapped_bytes and subject.size <= MAX_KEPT_MODEL_BYTES
    }
    if 0 < sum(array.nbytes for feed in case.input_sets for array in feed.values()) <= MAX_KEPT_INPUT_BYTES:
        blobs["tensors"] = _pack_sets(case.input_sets)
    return blobs


def encode_note(note: Note) -> dict[str, Any]:
    return _NOTE.encode(note) | {"id": note.id or None, "cause": note.cause and _json(_CAUSE_KEY.encode(note.cause))}


def decode_note(row: Any) -> Note:
    return _NOTE.decode(dict(row) | {"cause": row["cause"] and _CAUSE_KEY.decode(json.loads(row["cause"]))})


def encode_facts(facts: Iterable[Fact]) -> list[Any]:
    return [[told.code, told.fields] for told in facts]


def _decode_facts(data: Iterable[Any]) -> Facts:
    return tuple(Fact(code, fields) for code, fields in data)


def encode_verdict(verdict: Verdict) -> dict[str, Any]:
    data: dict[str, Any] = {
        "reason": verdict.reason,
        "stage": verdict.stage.name,
        "signature": verdict.signature,
        "facts": encode_facts(verdict.facts),
    }
    if symptom := verdict.symptom:
        data |= {"pattern": symptom.pattern, "detail": symptom.detail, "vague": symptom.is_vague}
    return data


def decode_verdict(data: dict[str, Any]) -> Verdict:
    """A pass is stored as no verdict at all."""
    if "reason" not in data:
        return Verdict(Reason.WITHIN_TOLERANCE, Stage.COMPARING)
    symptom = (
        Symptom(Pattern(data["pattern"]), data.get("detail", ""), data.get("vague", False))
        if "pattern" in data
        else None
    )
    facts = _decode_facts(data.get("facts", ()))
    return Verdict(Reason(data["reason"]), Stage[data["stage"]], facts, data.get("signature", ""), symptom)


def encode_finding(finding: Finding) -> dict[str, Any]:
    """The columns of `findings`, but for the blobs of its example."""
    data = {
        "facts": encode_facts(finding.facts),
        "remedies": encode_facts(finding.remedies),
        "verdict": finding.own_verdict and encode_verdict(finding.own_verdict),
        "point": finding.place,
        "module": finding.module,
        "source": finding.source,
        "example": finding.example and {"title": finding.example.op, "config": finding.example.config},
    }
    return {"kind": finding.kind.value, "node": finding.node, "op": finding.op, "data": _json(data)}


def decode_finding(row: Any) -> Finding:
    data = json.loads(row["data"])
    example = data["example"] and Case(Subject(Kind.MODEL, data["example"]["title"]), data["example"]["config"])
    facts, remedies = _decode_facts(data["facts"]), _decode_facts(data["remedies"])
    verdict = data["verdict"] and decode_verdict(data["verdict"])
    return Finding(
        FindingKind(row["kind"]),
        row["node"],
        facts,
        row["op"],
        remedies,
        verdict,
        data["point"],
        example,
        module=data.get("module"),
        source=data.get("source"),
    )


def encode_reach(reach: Reach, blob_id: Callable[[bytes], str]) -> bytes:
    """`blob_id` keeps the text of a source, and gives its name."""
    visits = [
        {
            "file": visit.source.file,
            "name": visit.source.name,
            "is_users": visit.source.is_users,
            "text": blob_id(_packed_text(visit.source.text)),
            "arcs": sorted(visit.arcs),
            "named": sorted(visit.named),
        }
        for visit in reach.visits
    ]
    return zlib.compress(_json({"visits": visits, "sourceless": reach.sourceless}).encode())


@lru_cache(maxsize=128)
def _packed_text(text: str) -> bytes:
    return zlib.compress(_json(text).encode())


def decode_text(data: bytes) -> str:
    return json.loads(zlib.decompress(data))


def decode_reach(data: bytes, text_of: Callable[[str], str]) -> Reach:
    stored = json.loads(zlib.decompress(data))
    visits = (
        Visit(
            Source(visit["file"], text_of(visit["text"]), visit["name"], visit["is_users"]),
            frozenset(map(tuple, visit["arcs"])),
            frozenset(visit["named"]),
        )
        for visit in stored["visits"]
    )
    return Reach(tuple(visits), stored["sourceless"])


def encode_environment(environment: Environment) -> str:
    return _json(_ENVIRONMENT.encode(environment))


def decode_environment(text: str) -> Environment:
    return _ENVIRONMENT.decode(json.loads(text))


def with_issues(spec: str, issues: Iterable[KnownIssue]) -> str:
    """The column `spec` of `scans`, with other known issues."""
    return _json(json.loads(spec) | {"known": list(map(_ISSUE.encode, issues))})


def decode_evidence(data: bytes | None) -> dict[str, Any]:
    return json.loads(zlib.decompress(data)) if data else {}


def encode_outcome(outcome: Outcome) -> dict[str, Any]:
    """The columns of `cases` that an outcome fills."""
    figures = {
        **_ACCURACY.encode(outcome.accuracy),
        **_BUILD.encode(outcome.build),
        **_TIMING.encode(outcome.timing),
        **_DIGESTS.encode(outcome.digests),
        "ort_cpu_time": outcome.reference_ms,
        "layers_status": outcome.layers_status,
        "blame": outcome.blame,
        "notes": encode_facts(outcome.notes),
        "usual": outcome.usual_verdict and encode_verdict(outcome.usual_verdict),
        "outputs": list(map(_OUTPUT_ERROR.encode, outcome.figures.outputs)),
        "readings": list(map(_READING.encode, outcome.figures.readings)),
        "points": outcome.figures.points,
        "engines": outcome.figures.engines,
        "nodes": list(map(_NODE.encode, outcome.figures.nodes)),
    }
    if outcome.verdict.status is not Status.PASSED:
        figures |= encode_verdict(outcome.verdict)
    return {
        "op": encodable(outcome.op),
        "config": _json(outcome.config),
        "depth": outcome.depth,
        "status": outcome.status,
        "message": outcome.message,
        "figures": _json({key: value for key, value in figures.items() if value not in (None, "", (), [])}),
        "evidence": zlib.compress(_json(outcome.evidence).encode()) if outcome.evidence else None,
    }


OUTCOME_COLUMNS = "id, number, scan, identity, environment, op, config, depth, figures, tensors"


def decode_outcome(row: Any, scan: Scan, environment: Environment, findings: Sequence[Finding]) -> Outcome:
    """Reads an outcome from a row of OUTCOME_COLUMNS."""
    kind = Kind.MODEL if row["identity"] == MODEL_IDENTITY else scan.scope.kind
    figures = json.loads(row["figures"])
    return Outcome(
        Case(Subject(kind, row["op"]), json.loads(row["config"])),
        row["depth"],
        environment,
        decode_verdict(figures),
        notes=_decode_facts(figures.get("notes", ())),
        accuracy=_ACCURACY.decode(figures),
        build=_BUILD.decode(figures),
        timing=_TIMING.decode(figures),
        reference_ms=figures.get("ort_cpu_time"),
        layers_status=figures.get("layers_status"),
        blame=figures.get("blame"),
        digests=_DIGESTS.decode(figures),
        usual_verdict=decode_verdict(figures["usual"]) if "usual" in figures else None,
        findings=tuple(findings),
        figures=decode_figures(figures),
        id=row["number"],
        row=row["id"],
        scan=row["scan"],
        identity=row["identity"],
        tensor_set=row["tensors"][:8] if row["tensors"] and kind is Kind.OP else None,
    )


def decode_figures(data: dict[str, Any]) -> ModelFigures:
    outputs, readings = (
        map(_OUTPUT_ERROR.decode, data.get("outputs", ())),
        map(_READING.decode, data.get("readings", ())),
    )
    nodes = tuple(map(_NODE.decode, data.get("nodes", ())))
    return ModelFigures(tuple(outputs), tuple(readings), tuple(data.get("points", ())), data.get("engines"), nodes)


def _encode_file(file: ModelFile | None) -> dict[str, Any] | None:
    return _MODEL_FILE.encode(file) if file else None


def _decode_file(data: dict[str, Any] | None) -> ModelFile | None:
    return _MODEL_FILE.decode(data) if data else None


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
            "free": scope.free,
            "converters": {name: _encode_origin(origin) for name, origin in scope.converters.items()},
            "definitions": [_encode_op_origin(origin) for origin in scope.user_ops.values()],
            "model_file": _encode_file(scope.model_file),
            "notes": encode_facts(scope.notes),
            "model_digest": scope.model_digest,
            "is_audit": scope.is_audit,
            "against_file": _encode_file(scope.against_file),
            "original": scope.original and [scope.original[0], _encode_file(scope.original[1])],
            "changes": list(map(_CHANGE.encode, scope.changes)),
            "options": _OPTIONS.encode(scan.options),
            "tensorrt": scan.tensorrt,
            "known": [_ISSUE.encode(issue) for issue in scan.issues],
        }
    )


def decode_scan(row: Any) -> Scan:
    data = json.loads(row["spec"])
    user_ops = map(_decode_op_origin, data.get("definitions", ()))
    scope = Scope(
        row["title"],
        Kind.NODE if data.get("replaces") else Kind.OP,
        data["axes"],
        fixed=data.get("fixed", {}),
        grids=data.get("grids", {}),
        grid_size=data.get("grid_size"),
        sample=data.get("sample"),
        sample_seed=data.get("sample_seed", 0),
        free=tuple(data.get("free", ())),
        converters={name: _decode_origin(origin) for name, origin in data.get("converters", {}).items()},
        user_ops={origin.values["name"]: origin for origin in user_ops},
        model_file=_decode_file(data.get("model_file")),
        notes=_decode_facts(data.get("notes", ())),
        model_digest=data.get("model_digest", ""),
        is_audit=data.get("is_audit", False),
        against_file=_decode_file(data.get("against_file")),
        original=(data["original"][0], _decode_file(data["original"][1])) if data.get("original") else None,
        changes=tuple(map(_CHANGE.decode, data.get("changes", ()))),
    )
    issues = tuple(map(_ISSUE.decode, data.get("known", ())))
    options = _OPTIONS.decode(data["options"])
    return Scan(scope, options, data.get("tensorrt"), issues, row["id"], row["started"], bool(row["finished"]))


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
    roots = data.get("roots", ())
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
