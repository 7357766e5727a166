"""Finding the front end of an op or a case."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trtlab.core.case import Case
from trtlab.core.endings import InvalidCase
from trtlab.core.environment import Environment
from trtlab.core.errors import UsageError, unknown
from trtlab.frontends.onnx.front_end import OnnxFrontEnd
from trtlab.frontends.paddle.front_end import PaddleFrontEnd
from trtlab.frontends.protocol import FrontEnd, ModelFrontEnd, References, UsersPart
from trtlab.frontends.torch.front_end import TorchFrontEnd
from trtlab.frontends.user.front_end import UserFrontEnd
from trtlab.frontends.user.op import UserOp
from trtlab.frontends.user.references import DeclaredReference, read_references, references_part
from trtlab.space.op import Op

_MISSPELT = 0.85
_USERS, _ONNX, _TORCH = UserFrontEnd(), OnnxFrontEnd(), TorchFrontEnd()
_BUILT_IN: tuple[FrontEnd, ...] = (PaddleFrontEnd(), _ONNX, _TORCH)
FRONT_ENDS: tuple[FrontEnd, ...] = (_USERS, *_BUILT_IN)


def define(name: str, *arguments: Any) -> None:
    """Declare a user's op from the arguments of `define_op`. Declaring it again replaces it."""
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"an op's name must be like a Python name, not {name!r}")
    if any(front_end.op(name) for front_end in _BUILT_IN):
        raise UsageError(f"{name} is one of trtlab's own ops; choose another name")
    _USERS.install(UserOp(name, *arguments))


def references_for(custom_ops: Mapping[str, list[str]], given: object) -> References:
    """Those of the user's references and declared ops that some custom operators need. Raises UsageError.

    `custom_ops` has the ways to spell each of them.
    """
    own = read_references(given or {})
    declared = {name: DeclaredReference(op) for name, op in _USERS.declared.items()}
    offered = declared | dict(own)
    needed = {name: offered[name] for names in custom_ops.values() for name in names if name in offered}
    lacking = {op.lower(): op for op, names in custom_ops.items() if needed.keys().isdisjoint(names)}
    for name in own.keys() - needed.keys():  # one dict may serve several models, so only a near miss is an error
        if difflib.get_close_matches(name.lower(), lacking, cutoff=_MISSPELT):
            raise unknown("custom operator", name, custom_ops)
    return needed


def has_declared_ops() -> bool:
    return bool(_USERS.declared)


def users_references(owner: str, references: References) -> UsersPart:
    return references_part(owner, references)


def front_end_named(name: str) -> FrontEnd:
    return next(front_end for front_end in FRONT_ENDS if front_end.name == name)


def claimant_of(op: str) -> FrontEnd | None:
    """The front end whose op this would be. A saved run may hold an op that this process lacks."""
    return next((front_end for front_end in FRONT_ENDS if front_end.claims(op)), None)


def is_framework_op(op: str) -> bool:
    return any(front_end.is_framework and front_end.claims(op) for front_end in FRONT_ENDS)


def is_users_op(op: str) -> bool:
    return front_end_of_op(op).is_users_op(op)


def takes_functions() -> bool:
    """Whether a framework is installed in which the user can write a function to test."""
    return any(front_end.is_framework and front_end.op_names() for front_end in FRONT_ENDS)


def is_model(subject: object) -> bool:
    """Whether a call's subject is a model, as opposed to an op's name or a function. A module may be either."""
    if not isinstance(subject, str):
        return isinstance(subject, os.PathLike) or _ONNX.takes(subject) or _TORCH.takes(subject)
    is_function = is_framework_op(subject) and not subject.lower().endswith((".onnx", ".toml", ".pt2"))
    return not is_function and ("." in subject or "/" in subject or os.sep in subject)


def is_only_a_model(subject: object) -> bool:
    """Whether a subject is a model that can't be called as a function is."""
    return is_model(subject) and (not callable(subject) or hasattr(subject, "graph_signature"))


def front_end_of_model(source: object) -> ModelFrontEnd:
    return _TORCH if _TORCH.takes(source) else _ONNX


def model_front_end_of(case: Case) -> ModelFrontEnd:
    """That of a model's or a node's case, which its converter tells."""
    return _TORCH if case.settings.converter == "torch_tensorrt" else _ONNX


def versions() -> dict[str, str]:
    return {name: version for front_end in FRONT_ENDS for name, version in front_end.versions().items()}


def import_torch_tensorrt() -> Any:
    """Import Torch-TensorRT in this process, also where there is no GPU, so that converters can be written here."""
    front_end_named("torch").check_installed()
    from trtlab.frontends.torch import stand_ins

    return stand_ins.import_torch_tensorrt()


def op_names(with_grid: bool = False) -> list[str]:
    """Users' ops, the catalog, ONNX's operators, then PyTorch's functions: all, or those that have a default grid."""
    return [name for front_end in FRONT_ENDS for name in front_end.op_names(with_grid)]


def find_op(name: str) -> Op | None:
    return next(filter(None, (front_end.op(name) for front_end in FRONT_ENDS)), None)


def get_op(name: str) -> Op:
    if op := find_op(name):
        return op
    raise unknown("op", name, op_names())


def front_end_of_op(op: str) -> FrontEnd:
    get_op(op)
    return next(front_end for front_end in FRONT_ENDS if front_end.op(op))


def front_end_of(case: Case) -> FrontEnd:
    return front_end_of_op(case.op) if case.is_op else model_front_end_of(case)


def owner_of(case: Case) -> str:
    """The op's name, or one that all models and nodes of a front end share. The user's part in a case goes under it."""
    return case.op if case.is_op else f"{model_front_end_of(case).name}.models"


def converter_names(op: str) -> list[str]:
    return list(front_end_of_op(op).converters(op))


def check_converter(op: str, name: str) -> None:
    """Raises UsageError unless the op has a built-in converter of this name."""
    names = converter_names(op)
    if not names:
        raise UsageError(f"{op} has no ONNX lowering to parse; give a function as converter")
    if name not in names:
        takes = " or ".join([*map(repr, names), "a function"])
        owners = {"native": "catalog ops", "fixed": "ops with an ONNX program"}.get(name, "PyTorch functions")
        raise UsageError(f"only {owners} have a {name} converter; {op} takes {takes}")


def tools_title(environment: Environment, op: str) -> str:
    """The TensorRT that a case of this op meets, and what else converts it."""
    return (claimant_of(op) or _ONNX).tools_title(environment)


def is_valid(case: Case) -> bool:
    try:
        front_end_of(case).output_shapes(case)
    except InvalidCase:
        return False
    return True


def self_contained(case: Case) -> Case:
    """The case with any mapped weights inside its models, for a file or another machine. Raises UsageError."""
    if not any(subject and subject.mapped_bytes for subject in (case.subject, case.against)):
        return case
    whole = model_front_end_of(case).self_contained
    return replace(case, subject=whole(case.subject), against=case.against and whole(case.against))
