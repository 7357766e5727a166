"""Ops by name."""

from functools import cache

from trtlab.errors import unknown
from trtlab.ops import operators
from trtlab.ops.catalog import CATALOG
from trtlab.ops.op import Op
from trtlab.ops.operators import schema


def op_names(with_grid: bool = False) -> list[str]:
    """The catalog, then ONNX's operators: all, or those that have a default grid."""
    return [*CATALOG, *sorted(name for name in schema.versions() if name in operators.DECLARED or not with_grid)]


@cache
def _operator(name: str) -> Op:
    return schema.make_op(name, *operators.DECLARED.get(name, ("other", None)))


def get_op(name: str) -> Op:
    if name in CATALOG:
        return CATALOG[name]
    if name in schema.versions():
        return _operator(name)
    raise unknown("op", name, op_names())
