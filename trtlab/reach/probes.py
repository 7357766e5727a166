"""Watching what a converter's conditions are given, so that a search can tell how near a case came to a branch."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from trtlab.core.reach import Sighting
from trtlab.reach.swapping import call_of

_MAX_SIGHTINGS = 600
_MAX_ITEMS, _MAX_RANGE = 32, 2048
_EQUALITIES = ("isclose", "allclose", "array_equal", "equal")
_UNKNOWN = object()

_sightings: list[Sighting] = []
_waiting: dict[tuple[Any, ...], Any] = {}  # left operands, by their site


@contextmanager
def sighting() -> Iterator[list[Sighting]]:
    _sightings.clear()
    _waiting.clear()
    yield _sightings


def note(file: str, line: int, column: int, place: int, operator: str, value: Any) -> Any:
    """Probed code calls this with each operand, which it gets back. `operator` is the one on the operand's left."""
    left, plain = _waiting.get((file, line, column, place - 1), _UNKNOWN), _plain(value)
    _waiting[file, line, column, place] = plain
    operands = (plain, None) if operator == "Truth" else (left, plain)
    if operator and len(_sightings) < _MAX_SIGHTINGS and not any(operand is _UNKNOWN for operand in operands):
        _sightings.append(Sighting((file, line, column, place), operator, *operands))
    return value


def _plain(value: Any) -> Any:
    if hasattr(type(value), "__members__") or isinstance(value, np.dtype):
        return str(value.name)
    if isinstance(value, np.generic | np.ndarray):
        return _plain((value if value.size <= _MAX_ITEMS else value.ravel()[:_MAX_ITEMS]).tolist())
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, range) and len(value) <= _MAX_RANGE:
        return list(value)
    if isinstance(value, list | tuple | set | frozenset | range | dict) or type(value).__name__.startswith("Dims"):
        try:
            items = list(map(_plain, value)) if len(value) <= _MAX_ITEMS else [_UNKNOWN]
        except (ValueError, OverflowError):  # TensorRT has no shape for that tensor
            return _UNKNOWN
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    return _UNKNOWN


def column_of(expression: ast.expr) -> int:
    """The end tells apart expressions that start together, as `n % 2` and `n % 2 == 0` do."""
    return 1000 * expression.col_offset + (expression.end_col_offset or 0)


def probed(text: str, file: str) -> ast.Module:
    """A source in which operands pass through `note`. It computes what the original does."""
    return _Prober(file).visit(ast.parse(text))


class _Prober(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def _noted(self, site: ast.expr, place: int, operator: str, operand: ast.expr) -> ast.expr:
        labels = (self._file, site.lineno, column_of(site), place, operator)
        return call_of(
            __name__, "note", *(ast.copy_location(ast.Constant(label), operand) for label in labels), operand
        )

    def _as_a_test(self, test: ast.expr) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            test.values[-1] = self._as_a_test(test.values[-1])
        is_watched = isinstance(test, ast.Compare | ast.BoolOp | ast.Constant) or (
            isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
        )
        return test if is_watched else self._noted(test, 0, "Truth", test)

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        match node:
            case ast.Compare():
                node.left = self._noted(node, 1, "", node.left)
                pairs = enumerate(zip(node.ops, node.comparators, strict=True), 2)
                node.comparators = [
                    self._noted(node, place, type(sign).__name__, operand) for place, (sign, operand) in pairs
                ]
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=[left, right, *_]) if (
                name in _EQUALITIES
            ):
                if not any(isinstance(operand, ast.Starred) for operand in (left, right)):
                    node.args[:2] = self._noted(node, 1, "", left), self._noted(node, 2, "Eq", right)
            case ast.BinOp(op=ast.Mod()):
                node.left, node.right = self._noted(node, 1, "", node.left), self._noted(node, 2, "Mod", node.right)
            case ast.If() | ast.IfExp():
                node.test = self._as_a_test(node.test)
            case ast.BoolOp():
                # The last is a condition only if the whole is. In `pads or [0]` it is a value.
                node.values[:-1] = map(self._as_a_test, node.values[:-1])
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self._as_a_test(node.operand)
        return node
