"""Conditions on a case's parameters, such as `strides > 1 and dilations > 1`. They are data: parsed, never run."""

import ast
import math
import operator
from dataclasses import dataclass
from functools import cache
from typing import Any

from trtlab.core.errors import UsageError
from trtlab.core.values import Config
from trtlab.space.typed import literal

_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.In: "in"}
_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_MAX_LENGTH = 10_000


def _same(value: Any, wanted: Any) -> bool:
    if isinstance(value, str) and isinstance(wanted, str):
        return value.lower() == wanted.lower()
    if isinstance(value, list) and isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(_same, value, wanted))
    if isinstance(value, float) and isinstance(wanted, float) and math.isnan(value):
        return math.isnan(wanted)
    return value == wanted


@dataclass(frozen=True)
class Clause:
    """One comparison. An ordering holds for a list if it holds for any item, and never for an unset value."""

    name: str
    sign: str
    value: Any

    def holds_for(self, value: Any) -> bool:
        if self.sign in _ORDERINGS:
            items = value if isinstance(value, list) else [value]
            return any(isinstance(each, int | float) and _ORDERINGS[self.sign](each, self.value) for each in items)
        if self.sign == "in":
            return any(_same(value, each) for each in self.value)
        return _same(value, self.value) == (self.sign == "==")

    def __str__(self) -> str:
        return f"{self.name} {self.sign} {'unset' if self.value is None else repr(self.value)}"


@dataclass(frozen=True)
class Condition:
    """Holds where all the clauses of any one alternative do."""

    alternatives: tuple[tuple[Clause, ...], ...] = ((),)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(clause.name for clause in self.clauses))

    @property
    def clauses(self) -> list[Clause]:
        return [clause for clauses in self.alternatives for clause in clauses]

    def holds_for(self, config: Config) -> bool:
        """A clause on a parameter that `config` lacks never holds, not even with `!=`."""
        return any(
            all(clause.name in config and clause.holds_for(config[clause.name]) for clause in clauses)
            for clauses in self.alternatives
        )

    def __str__(self) -> str:
        parts = [" and ".join(map(str, clauses)) or "always" for clauses in self.alternatives]
        return " or ".join(f"({part})" if len(parts) > 1 and " and " in part else part for part in parts)


@cache
def parse_condition(text: str) -> Condition:
    """Raises UsageError."""
    if text.strip() in ("", "always"):
        return Condition()
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        return Condition(tuple(tuple(map(_clause, _parts(each, ast.And))) for each in _parts(tree, ast.Or)))
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"can't read the condition {text!r:.120}: it must be comparisons of a name with a value "
            "(== != > >= < <= in), joined by and, then or"
        ) from None


def _parts(node: ast.expr, joiner: type[ast.boolop]) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, joiner):
        return [part for each in node.values for part in _parts(each, joiner)]
    return [node]


def _clause(node: ast.expr) -> Clause:
    if not (isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and len(node.ops) == 1):
        raise ValueError
    sign, value = _SIGNS[type(node.ops[0])], literal(node.comparators[0])
    if not isinstance(value, list if sign == "in" else int | float if sign in _ORDERINGS else object):
        raise ValueError
    return Clause(node.left.id, sign, value)
