"""A user's call on a model, checked and turned into a case."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import user_path
from trtlab.core.findings import Change
from trtlab.core.options import DEFAULT_TIMEOUT, Options, check_number, take_options
from trtlab.core.values import Config
from trtlab.execution.user_code import UserCode
from trtlab.frontends.protocol import ModelFrontEnd, ModelSource
from trtlab.frontends.registry import front_end_of_model, has_declared_ops, is_model, model_front_end_of, references_for
from trtlab.space.given import as_tensors, input_sets, ranges_of
from trtlab.store import codec
from trtlab.store.scan import ModelFile, Scope

STEP_TIMEOUT = 600.0  # for one step on a whole model, such as building it
PART_KEYWORDS = ("start", "end")
_NOT_FOR_AUDITS = ("converter", "freeze")


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """A model's case, and where its models came from."""

    case: Case
    file: ModelFile | None = None
    against_file: ModelFile | None = None
    original: tuple[str, ModelFile | None] | None = None  # the title and file of the model that `fix` started from
    changes: tuple[Change, ...] = ()
    code: UserCode = field(default_factory=UserCode)  # holds the references for its custom operators

    @cached_property
    def scope(self) -> Scope:
        """What the scan covers, without the axes, which only its nodes can tell."""
        return Scope(
            self.case.op,
            Kind.NODE,
            {},
            model_file=self.file,
            model_digest=codec.blob_name(self.case.subject.model or b""),
            is_audit=self.case.is_model,
            against_file=self.against_file,
            original=self.original,
            changes=self.changes,
        )


def model_file(source: ModelSource) -> ModelFile | None:
    """None for a model in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = user_path(source).resolve()
    with path.open("rb") as file:
        return ModelFile(str(path), hashlib.file_digest(file, "sha256").hexdigest()[:32])


def _read(source: ModelSource, keywords: Mapping[str, Any], tensors: Any) -> tuple[ModelFrontEnd, Subject, Config, Any]:
    """The model with its front end, and what is left of the keywords and tensors. Raises UsageError."""
    if not is_model(source) and not isinstance(source, str):
        kinds = "a path, a ModelProto, a module or an ExportedProgram"
        raise UsageError(f"a model is {kinds}, not {type(source).__name__}")
    front_end, rest = front_end_of_model(source), dict(keywords)
    against = rest.pop("against", None)
    if rest.pop("references", None) and front_end.is_framework:
        raise UsageError("references are for the custom operators of an ONNX model")
    subject, own_tensors = front_end.read(source, rest, tensors)
    if against is not None:
        if not (is_model(against) or isinstance(against, str)) or front_end_of_model(against) is not front_end:
            raise UsageError("against must be a model of the same kind")
        shared = {
            name: value
            for name, value in keywords.items()
            if name not in ("against", "precision", "references", *PART_KEYWORDS)
        }
        rest["against"] = front_end.read(against, shared, own_tensors if tensors is None else tensors)[0]
    return front_end, subject, rest, own_tensors


def code_for(case: Case, references: object = None) -> UserCode:
    """The user's references and declared ops for the custom operators of a case's models. Raises UsageError."""
    if not references and not has_declared_ops():
        return UserCode()
    models = [subject.model for subject in (case.against, case.subject) if subject and subject.model]
    custom = {op: names for model in models for op, names in model_front_end_of(case).custom_ops(model).items()}
    return UserCode(references=references_for(custom, references))


def program_case(front_end: ModelFrontEnd, subject: Subject, keywords: Mapping[str, Any], tensors: Any) -> Case:
    """The case in which a model is one program at one size. Raises UsageError."""
    settings = {name: value for name, value in keywords.items() if name != "against" or not front_end.is_framework}
    case = Case(replace(subject, kind=Kind.PROGRAM), front_end.model_config(settings), as_tensors(tensors))
    front_end.check_case(case)
    return case


def whole_case(front_end: ModelFrontEnd, subject: Subject, keywords: Mapping[str, Any], tensors: Any) -> Case:
    """The case in which a model is judged as it will be served. Raises UsageError.

    With `start` or `end`, it still holds the whole model: see `splitting.with_its_part`.
    """
    settings, sets = dict(keywords), tuple(input_sets(tensors))
    ends = {name: _tensor_names(name, settings.pop(name, None)) for name in PART_KEYWORDS}
    dims, truth, max_error = (settings.pop(name, None) for name in ("dims", "against", "max_error"))
    if max_error is not None:
        check_number("max_error", max_error)
    config = front_end.model_config(settings) | {"dims": ranges_of(dims) or None, "max_error": max_error}
    config |= {"against": truth and truth.name, "input_sets": len(sets)}
    if any(ends.values()):
        return Case(subject, config | {"part": ends}, input_sets=sets, against=truth)
    case = Case(subject, config, input_sets=sets, against=truth)
    front_end.check_case(case)
    return case


def _tensor_names(keyword: str, given: object) -> list[str]:
    names = [given] if isinstance(given, str) else given or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"{keyword} must be the name of a tensor, or a list of names, not {given!r:.80}")
    return list(dict.fromkeys(names))


def as_program(case: Case) -> Case:
    """A whole model's case as one program: at its first inputs, or else at the sizes that its engine is tuned for."""
    front_end = model_front_end_of(case)
    sizes = None if case.input_sets else {symbol: span[1] for symbol, span in (case.config["dims"] or {}).items()}
    settings = {name: case.config[name] for name in front_end.model_settings} | {"dims": sizes or None}
    return program_case(front_end, case.subject, settings, next(iter(case.input_sets), None))


def checked_case(source: ModelSource, keywords: dict[str, Any], tensors: Any, compares_values: bool) -> Case:
    """The case that `check` judges. `compares_values`: the caller has said what to compare each value with, or how."""
    front_end, subject, rest, tensors = _read(source, keywords, tensors)
    usual = front_end.model_settings["converter"].default
    is_changed = rest.get("freeze") or str(rest.get("converter") or usual).lower() != usual
    is_one_program = compares_values or is_changed or front_end.is_cut_out_node(subject.model or b"")
    if rest.keys() & PART_KEYWORDS:
        raise UsageError("start and end are for audit and fix")
    return (program_case if is_one_program else whole_case)(front_end, subject, rest, tensors)


def nodes_request(source: ModelSource, keywords: Mapping[str, Any], tensors: Any) -> ModelRequest:
    case = program_case(*_read(source, keywords, tensors))
    return ModelRequest(case, model_file(source), code=code_for(case, keywords.get("references")))


def audit_request(source: ModelSource, keywords: Mapping[str, Any], tensors: Any) -> ModelRequest:
    """`keywords` are `dims`, `against`, `max_error`, `references` and the settings. Raises UsageError."""
    front_end, subject, rest, tensors = _read(source, keywords, tensors)
    valid = [*(name for name in front_end.model_settings if name not in _NOT_FOR_AUDITS), "against", "max_error"]
    valid += PART_KEYWORDS
    for name in rest.keys() - set(valid):
        raise unknown("keyword", name, [*valid, "tensors", "references", *vars(Options())])
    case = whole_case(front_end, subject, rest, tensors)
    code = code_for(case, keywords.get("references"))
    return ModelRequest(case, model_file(source), model_file(keywords.get("against")), code=code)


def audit_options(keywords: dict[str, Any]) -> Options:
    """Remove the options from a call's keywords."""
    for name in keywords.keys() & {"rtol", "atol", "tolerance"}:
        raise UsageError(f"a whole model is judged by max_error, and not by {name}")
    return for_a_model(take_options(keywords))


def for_a_model(options: Options) -> Options:
    """A step on a whole model takes longer than a case does."""
    return replace(options, timeout=STEP_TIMEOUT) if options.timeout == DEFAULT_TIMEOUT else options
