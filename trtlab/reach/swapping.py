"""Giving live functions other code for a while, in a worker."""

import __future__

import ast
import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType

from trtlab.reach.sources import codes_in, real_path

Swap = tuple[FunctionType, CodeType]


def swaps_for(file: str, tree: ast.Module) -> list[Swap]:
    """For each function of a file that exists now, the code that it has in a changed tree with the same lines."""
    flags = __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(ast.fix_missing_locations(tree), file, "exec", flags, dont_inherit=True)
    codes: dict[tuple[object, ...], list[CodeType]] = {}
    for code in codes_in(module):
        codes.setdefault(_key(code), []).append(code)
    functions = (value for value in gc.get_objects() if type(value) is FunctionType)
    # Two lambdas on one line can't be told apart.
    return [
        (function, same[0])
        for function in functions
        if len(same := codes.get(_key(function.__code__), [])) == 1 and real_path(function.__code__.co_filename) == file
    ]


def _key(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[None]:
    originals = []
    try:
        for function, code in swaps:
            originals.append((function, function.__code__))
            function.__code__ = code
        yield
    finally:
        for function, code in reversed(originals):
            function.__code__ = code


def call_of(module: str, name: str, *arguments: ast.expr) -> ast.Call:
    """A call of one of trtlab's functions that needs no name in the user's module."""
    imported = ast.parse(f"__import__({module!r}, fromlist=[''])", mode="eval").body
    call = ast.Call(ast.Attribute(imported, name, ast.Load()), list(arguments), [])
    for node in (call, *ast.walk(call.func)):  # or coverage would see a jump to line 1
        ast.copy_location(node, arguments[-1])
    return call
