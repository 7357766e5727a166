"""The words that a condition goes back to, which hint at the parameters that decide it.

`if steps[0] > 1` after `steps = attrs["dilations"]` mentions "dilations", whatever its operands happen to equal.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from trtlab.core.reach import Source
from trtlab.reach.outline import outline_of
from trtlab.reach.probes import column_of

_Bindings = dict[str, list[ast.AST]]
"""For each name, the code that its value may come from."""
_DEPTH = 3  # of calls


class Mentions:
    def __init__(self) -> None:
        self._trees: dict[str, ast.Module] = {}
        self._functions: dict[str, ast.FunctionDef] = {}
        self._words: dict[tuple[str, int, int], set[str]] = {}

    def read(self, source: Source) -> None:
        tree = self._trees[source.file] = outline_of(source).tree
        self._functions |= {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self._words.clear()

    def of(self, file: str, line: int, column: int) -> set[str]:
        """In lower case: the names, attributes and strings behind the condition at this place."""
        if (file, line, column) not in self._words:
            words = self._words[file, line, column] = set()
            for function in (node for node in ast.walk(self._trees[file]) if isinstance(node, ast.FunctionDef)):
                if function.lineno <= line <= (function.end_lineno or line):
                    expressions = (node for node in ast.walk(function) if isinstance(node, ast.expr))
                    here = [node for node in expressions if (node.lineno, column_of(node)) == (line, column)]
                    words.update(word.lower() for word in self._behind(here, _bindings_in(function), _DEPTH))
        return self._words[file, line, column]

    def _behind(self, start: Iterable[ast.AST], bindings: _Bindings, depth: int) -> Iterator[str]:
        pending = list(start)
        while pending:
            for node in ast.walk(pending.pop()):
                match node:
                    case ast.Constant(value=str(word)) | ast.Attribute(attr=word):
                        yield word
                    case ast.Name(id=name):
                        yield name
                        pending += bindings.pop(name, ())
                        if depth and name in self._functions:
                            yield from self._behind(self._functions[name].body, {}, depth - 1)


def _bindings_in(function: ast.FunctionDef) -> _Bindings:
    bindings: _Bindings = defaultdict(list)
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs = list(zip(targets, values, strict=False))
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AugAssign(target=target, value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
                | ast.comprehension(target=target, iter=value)
            ):
                pairs = [(target, value)]
            case _:
                continue
        for bound, origin in pairs:
            for name in (own for own in ast.walk(bound) if isinstance(own, ast.Name)):
                bindings[name.id].append(origin)
    return bindings
