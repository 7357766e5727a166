"""The functions of a source, with the lines and branches that each can run."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from trtlab.core.reach import Arc, Source

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_EXCLUDED = r"#\s*pragma: no cover"


@dataclass(frozen=True)
class Function:
    """A function that lies in no other one. Those that it defines count as part of it."""

    node: Definition
    lines: frozenset[int]  # that start a statement of its body
    branches: frozenset[Arc]  # that leave a line from which there is more than one way


def first_line(node: Definition | ast.Lambda) -> int:
    """The line that its code object starts at."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def outer_functions(node: ast.AST) -> Iterator[Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child
        elif not isinstance(child, ast.expr):
            yield from outer_functions(child)


class Outline:
    def __init__(self, text: str) -> None:
        from coverage.parser import PythonParser  # only runs with a Python converter need it

        self._parser = PythonParser(text=text or "\n", exclude=_EXCLUDED)
        self._parser.parse_source()
        self.tree = ast.parse(text)
        forks = {line for line, exits in self._parser.exit_counts().items() if exits > 1}
        self._branches = {arc for arc in self._parser.arcs() if arc[0] in forks and arc[1] not in self._parser.excluded}

    def functions(self, ran: set[int], named: set[int]) -> list[Function]:
        """Those of which a line `ran`, or whose first line is `named`.

        Where a function was made by another that did not run, as a test makes its converter, only the inner one counts.
        """
        found, pending = [], list(outer_functions(self.tree))
        while pending:
            function = self._function(node := pending.pop())
            inner = list(outer_functions(node))
            own_lines = function.lines.difference(*(self._function(member).lines for member in inner))
            if first_line(node) in named or own_lines & ran:
                found.append(function)
            else:
                pending += inner
        return sorted(found, key=lambda function: function.node.lineno)

    def _function(self, node: Definition) -> Function:
        span = range(node.body[0].lineno, (node.end_lineno or node.lineno) + 1)
        lines = frozenset(self._parser.statements.intersection(span))
        return Function(node, lines, frozenset(arc for arc in self._branches if arc[0] in lines))

    def arcs(self, raw: Iterable[Arc]) -> set[Arc]:
        """Recorded arcs as arcs between statements, each of which may span several lines."""
        return self._parser.translate_arcs(raw)

    def statement_at(self, line: int) -> int:
        return self._parser.first_line(line)

    def lines(self, raw: Iterable[Arc]) -> set[int]:
        return self._parser.translate_lines(line for arc in raw for line in arc if line > 0)


@lru_cache(maxsize=256)
def outline_of(source: Source) -> Outline:
    return Outline(source.text)
