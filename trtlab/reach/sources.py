"""Finding the source of a converter's code: in the process that defined it, and in the worker that runs it."""

import ast
import inspect
import linecache
import os
import site
import sysconfig
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trtlab.core.reach import Source

INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
TRTLAB = str(Path(__file__).resolve().parents[1])
real_path = cache(os.path.realpath)


@dataclass(frozen=True)
class Library:
    """A framework's package, and the folder within it that holds its converters and their helpers."""

    package: str
    converters: str


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _essence(code: CodeType) -> tuple[Any, ...]:
    """What stays the same whether code is compiled with its file, or statement by statement as a notebook does."""
    constants = frozenset(repr(value) for value in code.co_consts if isinstance(value, int | float | str))
    lines = frozenset(line for *_, line in code.co_lines())
    return code.co_name, code.co_firstlineno, frozenset(code.co_names), constants, lines


@lru_cache(maxsize=32)
def _essences_in(text: str) -> set[tuple[Any, ...]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return set()
    return set(map(_essence, codes_in(module)))


def texts_of(codes: Iterable[CodeType]) -> dict[str, str | None]:
    """For the file of each code object its text, or None if that has gone or was edited since the code was made."""
    texts: dict[str, str | None] = {}
    for code in codes:
        if (file := real_path(code.co_filename)) not in texts:
            linecache.checkcache(code.co_filename)
            texts[file] = "".join(linecache.getlines(code.co_filename)) or None
        text = texts[file]
        # pytest rewrites assertions, and the methods of a dataclass have no source.
        is_rewritten = any("@pytest_ar" in inner.co_names for inner in codes_in(code))
        if text and not is_rewritten and _essence(code) not in _essences_in(text):
            texts[file] = None
    return texts


def plain_function(converter: Any) -> FunctionType | None:
    """The function behind a wrapper, a partial, a method or a callable object."""
    while isinstance(converter, partial):
        converter = converter.func
    converter = inspect.unwrap(getattr(converter, "__func__", converter))
    function = converter if isinstance(converter, FunctionType) else inspect.getattr_static(converter, "__call__", None)
    return function if isinstance(function, FunctionType) else None


class Sources:
    """The sources of one version of the user's code, in a worker. `shipped` is what `texts_of` gave for it."""

    def __init__(self, shipped: Mapping[str, str | None]) -> None:
        self._shipped = shipped
        self._found: dict[str, Source | None] = {}
        self._named: dict[FunctionType, dict[str, frozenset[int]]] = {}
        self._packages: set[str] = set()  # installed ones that define a converter of the user's
        self.library: Library | None = None

    def of(self, file: str) -> Source | None:
        """None for a file that is no part of a converter, or has no text."""
        if file not in self._found:
            self._found[file] = self._read(file)
        return self._found[file]

    def _read(self, file: str) -> Source | None:
        path, library = Path(file), self.library
        if library and path.is_relative_to(library.package):
            is_converter = path.is_relative_to(library.converters) and not path.name.startswith("_")
            name = path.relative_to(library.converters).as_posix() if is_converter else ""
            return _library_source(file, name) if is_converter else None
        is_installed = any(path.is_relative_to(real_path(folder)) for folder in (*INSTALLED, TRTLAB))
        if is_installed and not any(path.is_relative_to(package) for package in self._packages):
            return None
        text = self._shipped[file] if file in self._shipped else _text_on_disk(file)
        if not text or path.name.startswith("<"):  # coverage.py does not trace such names
            return None
        return Source(file, text, f"cell-{path.name}" if path.parent.name.startswith("ipykernel_") else path.name)

    def named_by(self, converter: FunctionType) -> dict[str, frozenset[int]]:
        """By file, the first lines of a converter and of the user's functions that it refers to, at any depth."""
        if converter not in self._named:
            self._add_package_of(converter)
            named: dict[str, frozenset[int]] = {}
            pending, seen = [converter], {converter}
            while pending:
                function = pending.pop()
                source = self.of(real_path(function.__code__.co_filename))
                if source and (source.is_users or function is converter):
                    named[source.file] = named.get(source.file, frozenset()) | {function.__code__.co_firstlineno}
                    helpers = set(_referred_to(function)) - seen if source.is_users else set()
                    pending += helpers
                    seen |= helpers
            self._named[converter] = named
        return self._named[converter]

    def _add_package_of(self, converter: FunctionType) -> None:
        path = Path(real_path(converter.__code__.co_filename))
        for folder in (Path(real_path(folder)) for folder in INSTALLED[1:]):
            if path.is_relative_to(folder):
                self._packages.add(str(folder / path.relative_to(folder).parts[0]))


def _referred_to(function: FunctionType) -> Iterator[FunctionType]:
    names = {name for code in codes_in(function.__code__) for name in code.co_names}
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    values += inspect.getclosurevars(function).nonlocals.values()
    modules = [vars(value) for value in values if isinstance(value, ModuleType)]
    values += [module[name] for module in modules for name in names & module.keys()]
    return (
        inspect.unwrap(value)
        for value in values
        if isinstance(value, FunctionType) and isinstance(inspect.unwrap(value), FunctionType)
    )


def _text_on_disk(file: str) -> str:
    try:
        with tokenize.open(file) as opened:
            return opened.read()
    except (OSError, SyntaxError, UnicodeDecodeError):
        return ""


@cache
def _library_source(file: str, name: str) -> Source | None:
    """A framework's worker is replaced when these files change."""
    return Source(file, text, name, is_users=False) if (text := _text_on_disk(file)) else None
