"""Values that were assigned to the user's modules in memory. A worker reads modules from disk, and would miss them."""

import ast
import importlib.machinery
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from trtlab.frontends.user_code.modules import is_users

Place = tuple[str, ...]
"""A module's global, or such a global and one of its attributes."""
Settings = dict[str, dict[Place, Any]]
"""By module name."""

_SCALARS = (int, float, str, bool, type(None))
_MAX_ITEMS = 1000  # more than this is data


def _is_plain(value: Any, depth: int = 4) -> bool:
    kind = type(value)
    if kind in (list, tuple, set, dict):
        if not depth or len(value) > _MAX_ITEMS:
            return False
        return all(_is_plain(item, depth - 1) for item in ([*value, *value.values()] if kind is dict else value))
    return kind in _SCALARS or (hasattr(kind, "__members__") and kind.__module__.startswith("tensorrt"))


def _holds_settings(value: Any, module: ModuleType) -> bool:
    """A namespace, or one of the module's own classes or their objects."""
    kind = value if issubclass(type(value), type) else type(value)
    return kind is SimpleNamespace or getattr(kind, "__module__", "") == module.__name__


def _values(module: ModuleType) -> Iterator[tuple[Place, Any]]:
    """Private names are left out: they tend to say what this process has done, such as loading a library."""
    for name, value in vars(module).copy().items():
        places: dict[Place, Any] = {(name,): value}
        if _holds_settings(value, module):
            places = {(name, key): each for key, each in getattr(value, "__dict__", {}).items()}
        for place, each in places.items():
            if not any(part.startswith("_") for part in place) and _is_plain(each):
                yield place, each


def _literals(statements: list[ast.stmt], prefix: Place = ()) -> dict[Place, str]:
    found: dict[Place, str] = {}
    for statement in statements:
        match statement:
            case ast.ClassDef(name=name, body=body):
                found |= _literals(body, (*prefix, name))
            case ast.Assign([ast.Name(name)], written) | ast.AnnAssign(ast.Name(name), _, written) if written:
                found.pop((*prefix, name), None)
                with suppress(ValueError, TypeError):
                    found[*prefix, name] = repr(ast.literal_eval(written))
    return found


def _is_edited_since_import(module: ModuleType) -> bool:
    """Whether a module's file has changed, going by the time and size in its cached bytecode."""
    try:
        header, source = Path(vars(module)["__cached__"]).read_bytes()[4:16], os.stat(str(module.__file__))
    except (KeyError, TypeError, OSError):
        return False
    stamp = b"".join((number % 2**32).to_bytes(4, "little") for number in (0, int(source.st_mtime), source.st_size))
    return not any(header[:4]) and header != stamp


@dataclass(frozen=True)
class _Original:
    spec: object  # a reload gives the module another
    values: dict[Place, str]


_originals: dict[str, _Original] = {}


def _original(module: ModuleType) -> dict[Place, str]:
    """What importing the module gave: its file's literals, and for the rest what it held when first seen."""
    name = module.__name__
    if name not in _originals or _originals[name].spec is not module.__spec__:
        values = {place: repr(value) for place, value in _values(module)}
        if not _is_edited_since_import(module):
            with suppress(OSError, SyntaxError, ValueError):
                values |= _literals(ast.parse(Path(str(module.__file__)).read_bytes()).body)
        _originals[name] = _Original(module.__spec__, values)
    return _originals[name].values


def changed_settings() -> Settings:
    """The values that were changed in memory. An edit to a file still takes effect for all others."""
    found: Settings = {}
    for name, module in sys.modules.copy().items():
        if is_users(module) and name == module.__name__ != "__main__":
            original = _original(module)
            if changed := {place: value for place, value in _values(module) if original.get(place) != repr(value)}:
                found[name] = changed
    return found


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for (*owner, name), value in _FINDER.settings[self.name].items():
            # The file may have lost the owner since, or the owner may be frozen.
            with suppress(AttributeError):
                setattr(getattr(module, owner[0]) if owner else module, name, value)


class _Finder:
    def __init__(self) -> None:
        self.settings: Settings = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name not in self.settings:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


_FINDER = _Finder()


def assign_on_import(settings: Settings) -> None:
    """Sets the values in a worker as each module is imported. Most of the user's modules never are."""
    _FINDER.settings = settings
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
