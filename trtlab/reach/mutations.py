"""Small changes to a converter, which its tests ought to notice."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from trtlab.reach.outline import outer_functions
from trtlab.reach.swapping import call_of

_PAIRS = ((ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.Is, ast.IsNot), (ast.In, ast.NotIn))
_OPPOSITES: dict[type, type] = {first: second for pair in _PAIRS for first, second in (pair, pair[::-1])}
_DROPPED = (ast.Expr, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Raise, ast.Break, ast.Continue)
# Changing what a message or a check says is no change to the network.
_LEFT_AS_IS = (ast.Raise, ast.Assert, ast.JoinedStr, ast.arguments, ast.pattern)
_MAX_QUOTED = 60


@dataclass(frozen=True)
class Candidate:
    node: ast.stmt | ast.expr
    words: str
    changed: Callable[[], ast.AST]  # what takes the node's place


def candidates_in(tree: ast.Module) -> list[Candidate]:
    """All of them, in an order that depends on the source alone."""
    bodies = (statement for function in outer_functions(tree) for statement in function.body)
    return [candidate for statement in bodies for candidate in _within(statement)]


def mutated(text: str, number: int) -> ast.Module:
    tree = ast.parse(text)
    candidate = candidates_in(tree)[number]

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return ast.copy_location(candidate.changed(), node) if node is candidate.node else self.generic_visit(node)

    return Replace().visit(tree)


def _within(node: ast.AST) -> Iterator[Candidate]:
    if _only_tells(node):
        return
    yield from _at(node)
    if not isinstance(node, _LEFT_AS_IS):
        for name, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            if name not in ("annotation", "returns"):
                yield from (found for child in children if isinstance(child, ast.AST) for found in _within(child))


def _only_tells(node: ast.AST) -> bool:
    """A docstring, or a call that prints or logs."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Expr(ast.Call(ast.Name("print"))):
            return True
        case ast.Expr(ast.Call(ast.Attribute(attr="debug" | "info" | "warn" | "warning"))):
            return True
    return False


def _at(node: ast.AST) -> Iterator[Candidate]:
    if isinstance(node, _DROPPED):
        # It stays in the tree, so that each name keeps its scope.
        yield Candidate(node, f"drop `{_quoted(node)}`", partial(ast.If, ast.Constant(False), [node], []))
    match node:
        case ast.Compare(left, operators, others):
            for place, operator in enumerate(operators):
                flipped = [*operators[:place], _OPPOSITES[type(operator)](), *operators[place + 1 :]]
                changed = partial(ast.Compare, left, flipped, others)
                yield Candidate(node, f"flip `{_quoted(node)}` to `{_quoted(changed())}`", changed)
        case ast.Constant(bool() as value):
            yield Candidate(node, f"change {value} to {not value}", partial(ast.Constant, not value))
        case ast.Constant(int() | float() as value):
            for other in (value + 1, value - 1):
                yield Candidate(node, f"change {value} to {other:g}", partial(ast.Constant, other))
        case ast.Attribute(ast.Name(kind) | ast.Attribute(attr=kind), member, ast.Load()):
            if member.isupper() and kind[0].isupper() and not kind.isupper():
                yield Candidate(
                    node, f"swap {kind}.{member} for the next member", partial(call_of, __name__, "next_member", node)
                )


def _quoted(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) <= _MAX_QUOTED else f"{text[: _MAX_QUOTED - 3]}..."


def next_member(member: Any) -> Any:
    """Mutated code calls this, since only a worker has TensorRT's enums at hand."""
    members = list(getattr(type(member), "__members__", {}).values())
    if not members:
        raise TypeError(f"{member!r} is no member of an enum")
    return next((other for other in members[members.index(member) :] + members if other != member), member)
