"""Ops by name."""

from functools import cache

from trtlab.errors import UsageError, unknown
from trtlab.ops import operators
from trtlab.ops.catalog import CATALOG
from trtlab.ops.custom import Definition
from trtlab.ops.op import Op
from trtlab.ops.operators import schema

_DEFINED: dict[str, Op] = {}


def define(definition: Definition) -> Op:
    """Register a user's op. Defining it again replaces it."""
    name = definition.name
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"an op's name must be like a Python name, not {name!r}")
    if name in CATALOG or name in schema.versions():
        raise UsageError(f"{name} is one of trtlab's own ops; choose another name")
    if name not in _DEFINED or _DEFINED[name].definition is not definition:
        _DEFINED[name] = definition.op()
    return _DEFINED[name]


def op_names(with_grid: bool = False) -> list[str]:
    """Users' ops, the catalog, then ONNX's operators: all, or those that have a default grid."""
    return [
        *_DEFINED,
        *CATALOG,
        *sorted(name for name in schema.versions() if name in operators.DECLARED or not with_grid),
    ]


@cache
def _operator(name: str) -> Op:
    return schema.make_op(name, *operators.DECLARED.get(name, ("other", None)))


def get_op(name: str) -> Op:
    if op := CATALOG.get(name) or _DEFINED.get(name):
        return op
    if name in schema.versions():
        return _operator(name)
    raise unknown("op", name, op_names())
