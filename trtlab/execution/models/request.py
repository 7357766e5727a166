"""A user's call on a model, checked and turned into a case."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import user_path
from trtlab.core.findings import Change
from trtlab.core.options import DEFAULT_TIMEOUT, Options, check_number, take_options
from trtlab.frontends.protocol import ModelSource
from trtlab.frontends.registry import MODEL_FRONT_END, is_model
from trtlab.space.given import as_tensors, input_sets, ranges_of
from trtlab.store import codec
from trtlab.store.scan import ModelFile, Scope

STEP_TIMEOUT = 600.0  # for one step on a whole model, such as building it
_AUDIT_SETTINGS = ("precision", "arch", "builder", "distribution", "data_seed")


@dataclass(frozen=True, eq=False)
class ModelRequest:
    """A model's case, and where its models came from."""

    case: Case
    file: ModelFile | None = None
    against_file: ModelFile | None = None
    original: tuple[str, ModelFile | None] | None = None  # the title and file of the model that `fix` started from
    changes: tuple[Change, ...] = ()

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


def read_subject(source: ModelSource) -> Subject:
    """Raises UsageError."""
    if not is_model(source) and not isinstance(source, str):
        raise UsageError(f"a model is a path or a ModelProto, not {type(source).__name__}")
    return MODEL_FRONT_END.read(source)


def program_case(subject: Subject, keywords: Mapping[str, Any], tensors: Any) -> Case:
    """The case in which a model is one program at one size. Raises UsageError."""
    case = Case(replace(subject, kind=Kind.PROGRAM), MODEL_FRONT_END.model_config(keywords), as_tensors(tensors))
    MODEL_FRONT_END.check_case(case)
    return case


def whole_case(subject: Subject, keywords: Mapping[str, Any], tensors: Any) -> Case:
    """The case in which a model is judged as it will be served. Raises UsageError."""
    settings, sets = dict(keywords), tuple(input_sets(tensors))
    dims, against, max_error = (settings.pop(name, None) for name in ("dims", "against", "max_error"))
    if max_error is not None:
        check_number("max_error", max_error)
    truth = None if against is None else read_subject(against)
    config = MODEL_FRONT_END.model_config(settings) | {"dims": ranges_of(dims) or None, "max_error": max_error}
    config |= {"against": truth and truth.name, "input_sets": len(sets)}
    case = Case(subject, config, input_sets=sets, against=truth)
    MODEL_FRONT_END.check_case(case)
    return case


def as_program(case: Case) -> Case:
    """A whole model's case as one program: at its first inputs, or else at the sizes that its engine is tuned for."""
    sizes = None if case.input_sets else {symbol: span[1] for symbol, span in (case.config["dims"] or {}).items()}
    settings = {name: case.config[name] for name in MODEL_FRONT_END.model_settings} | {"dims": sizes or None}
    return program_case(case.subject, settings, next(iter(case.input_sets), None))


def checked_case(source: ModelSource, keywords: dict[str, Any], tensors: Any, compares_values: bool) -> Case:
    """The case that `check` judges. `compares_values`: the caller has said what to compare each value with, or how."""
    subject = read_subject(source)
    is_changed = keywords.get("freeze") or str(keywords.get("converter") or "onnx").lower() != "onnx"
    if compares_values or is_changed or MODEL_FRONT_END.is_cut_out_node(subject.model or b""):
        return program_case(subject, keywords, tensors)
    return whole_case(subject, keywords, tensors)


def nodes_request(source: ModelSource, keywords: Mapping[str, Any], tensors: Any) -> ModelRequest:
    return ModelRequest(program_case(read_subject(source), keywords, tensors), model_file(source))


def audit_request(source: ModelSource, keywords: Mapping[str, Any], tensors: Any) -> ModelRequest:
    """`keywords` are `dims`, `against`, `max_error` and the settings. Raises UsageError."""
    valid = [*_AUDIT_SETTINGS, "dims", "against", "max_error"]
    for name in keywords.keys() - set(valid):
        raise unknown("keyword", name, [*valid, "tensors", *vars(Options())])
    case = whole_case(read_subject(source), keywords, tensors)
    return ModelRequest(case, model_file(source), model_file(keywords.get("against")))


def audit_options(keywords: dict[str, Any]) -> Options:
    """Remove the options from a call's keywords."""
    for name in keywords.keys() & {"rtol", "atol", "tolerance"}:
        raise UsageError(f"a whole model is judged by max_error, and not by {name}")
    return for_a_model(take_options(keywords))


def for_a_model(options: Options) -> Options:
    """A step on a whole model takes longer than a case does."""
    return replace(options, timeout=STEP_TIMEOUT) if options.timeout == DEFAULT_TIMEOUT else options
