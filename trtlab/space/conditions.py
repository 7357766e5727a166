"""Conditions on a case, such as `strides > 1 and auto_pad is set`. They are data: parsed, never run."""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from trtlab.core.errors import UsageError
from trtlab.core.values import Config, label
from trtlab.space.quantities import MISSING, QUANTITIES, value_in
from trtlab.space.typed import literal

_SIGNS = {
    **{ast.Eq: "==", ast.Is: "==", ast.NotEq: "!=", ast.IsNot: "!=", ast.In: "in"},
    **{ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<="},
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "not divisible by": lambda value, divisor: bool(divisor) and value % divisor != 0,
}
TRAITS: dict[str, Callable[[list[Any]], bool]] = {
    "odd": lambda numbers: any(number % 2 == 1 for number in numbers),
    "even": lambda numbers: bool(numbers) and all(number % 2 == 0 for number in numbers),
    "uneven": lambda numbers: len(set(numbers)) > 1,
}
_STATES = ("set", *TRAITS)  # after `is`, these words are no values
_MAX_LENGTH = 10_000


def _same(value: Any, wanted: Any) -> bool:
    if isinstance(value, str) and isinstance(wanted, str):
        return value.lower() == wanted.lower()
    if isinstance(value, list) and isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(_same, value, wanted))
    if isinstance(value, float) and isinstance(wanted, float) and math.isnan(value):
        return math.isnan(wanted)
    return value == wanted


def numbers_in(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, int | float)]


@dataclass(frozen=True)
class Other:
    """Another parameter or quantity, in the place of a value."""

    name: str


@dataclass(frozen=True)
class Clause:
    """One comparison. An ordering holds for a list if it holds for any item, and never for an unset value.

    The sign is `==`, `!=`, `in`, an ordering, `not divisible by`, or `is` with one of the TRAITS.
    """

    name: str
    sign: str
    value: Any
    is_negated: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.value.name) if isinstance(self.value, Other) else (self.name,)

    def holds_for(self, config: Config) -> bool:
        """A clause on something that the case lacks never holds, not even with `!=` or `not`."""
        values = [value_in(config, name) for name in self.names]
        return all(value is not MISSING for value in values) and self.holds_at(*values)

    def holds_at(self, value: Any, *other: Any) -> bool:
        if self.sign in _COMPARISONS:
            numbers, bounds = numbers_in(value), numbers_in(other[0] if other else self.value)
            pairs = zip(numbers, bounds, strict=True) if len(numbers) == len(bounds) else product(numbers, bounds)
            holds = any(_COMPARISONS[self.sign](*pair) for pair in pairs)
        elif self.sign == "is":
            holds = TRAITS[self.value](numbers_in(value))
        elif self.sign == "in":
            holds = any(_same(value, wanted) for wanted in self.value)
        else:
            holds = _same(value, self.value) == (self.sign == "==")
        return holds != self.is_negated

    def __str__(self) -> str:
        """The condition as people say it. `parse_condition` reads it back."""
        name, sign, value = self.name, self.sign, self.value
        if name in QUANTITIES and QUANTITIES[name].if_true:
            return QUANTITIES[name].if_true if value else QUANTITIES[name].if_false
        if self.is_negated and sign == "not divisible by":
            return f"{name} divisible by {_spelt(value)}"
        if self.is_negated:
            return f"not {Clause(name, sign, value)}"
        if sign not in ("==", "!="):
            return f"{name} {sign} {value if sign == 'is' else _spelt(value)}"
        if value is None:
            return f"{name} is {'unset' if sign == '==' else 'set'}"
        if name == "rank" and sign == "==" and type(value) is int and value >= 0:
            return f"rank {value}"
        return f"{name} {'is' if sign == '==' else 'is not'} {_spelt(value)}"


def _spelt(value: Any) -> str:
    if isinstance(value, Other):
        return value.name
    if isinstance(value, list):
        return f"[{(', ' if value and isinstance(value[0], str | None) else ',').join(map(_spelt, value))}]"
    if isinstance(value, str):
        is_plain = value.isascii() and value.isidentifier() and not keyword.iskeyword(value)
        return value if is_plain and literal(ast.Name(value)) == value and value not in _STATES else repr(value)
    return repr(value) if isinstance(value, dict) else label(value)


def exact_text(values: Config) -> str:
    """The condition that holds for just these values."""
    return (
        " and ".join(f"{name} == {'unset' if value is None else repr(value)}" for name, value in values.items())
        or "always"
    )


@dataclass(frozen=True)
class Condition:
    """Holds where all the clauses of any one alternative do."""

    alternatives: tuple[tuple[Clause, ...], ...] = ((),)

    @property
    def clauses(self) -> list[Clause]:
        return [clause for clauses in self.alternatives for clause in clauses]

    def holds_for(self, config: Config) -> bool:
        return any(all(clause.holds_for(config) for clause in clauses) for clauses in self.alternatives)

    def __str__(self) -> str:
        parts = [" and ".join(map(str, clauses)) or "always" for clauses in self.alternatives]
        return " or ".join(f"({part})" if len(parts) > 1 and " and " in part else part for part in parts)


_FACTS = {
    words: f"{name} == {truth}"
    for name, quantity in QUANTITIES.items()
    for words, truth in ((quantity.if_true, True), (quantity.if_false, False))
    if words
}
# What is no Python yet. Quoted text matches first, so that it stays as it is.
_PHRASE = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    rf"|\b(?P<fact>{'|'.join(_FACTS)})\b"
    r"|\brank (?P<rank>\d+)"
    r"|\b(?P<dividend>\w+) (?:is )?(?P<not>not )?divisible by (?P<divisor>\w+)"
)


def _as_python(found: re.Match[str]) -> str:
    if found["dividend"]:
        return f"{'' if found['not'] else 'not '}{found['dividend']} % {found['divisor']}"
    return found["text"] or (f"rank == {found['rank']}" if found["rank"] else _FACTS[found["fact"]])


@cache
def parse_condition(text: str) -> Condition:
    """Raises UsageError."""
    if text.strip() in ("", "always"):
        return Condition()
    try:
        if len(text) > _MAX_LENGTH:
            raise ValueError
        tree = ast.parse(_PHRASE.sub(_as_python, " ".join(text.split())), mode="eval").body
        return Condition(tuple(tuple(map(_clause, _parts(part, ast.And))) for part in _parts(tree, ast.Or)))
    except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"can't read the condition {text!r:.120}: it must be comparisons of a name with a value "
            "(is, is not, == != > >= < <= in), joined by and, then or"
        ) from None


def _parts(node: ast.expr, joiner: type[ast.boolop]) -> list[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, joiner):
        return [part for value in node.values for part in _parts(value, joiner)]
    return [node]


def _clause(node: ast.expr) -> Clause:
    """Raises ValueError or KeyError."""
    match node:
        case ast.UnaryOp(ast.Not(), inner):
            clause = _clause(inner)
            return Clause(clause.name, clause.sign, clause.value, not clause.is_negated)
        case ast.BinOp(ast.Name(name), ast.Mod(), divisor):
            return Clause(name, "not divisible by", _bound(divisor))
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as sign], [ast.Name(word)]) if word in _STATES:
            is_negated = isinstance(sign, ast.IsNot)
            return (
                Clause(name, "==" if is_negated else "!=", None)
                if word == "set"
                else Clause(name, "is", word, is_negated)
            )
        case ast.Compare(ast.Name(name), [comparison], [right]):
            sign_text = _SIGNS[type(comparison)]
            value = _bound(right) if sign_text in _COMPARISONS else literal(right)
            if sign_text != "in" or isinstance(value, list):
                return Clause(name, sign_text, value)
    raise ValueError


def _bound(node: ast.expr) -> Any:
    value = literal(node)
    if isinstance(node, ast.Name) and isinstance(value, str):
        return Other(value)
    if not isinstance(value, int | float):
        raise ValueError
    return value
