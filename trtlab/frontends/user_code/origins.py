"""How an exported test gets at a user's function: by importing it, or by carrying its source."""

import ast
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtlab.core.origin import Origin
from trtlab.frontends.user_code.carrying import Carried, Uncarriable
from trtlab.frontends.user_code.modules import is_users, is_users_file, package_of, root_of


def origin_of(function: Any) -> Origin:
    name = getattr(function, "__name__", "")
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    carried, obstacle = Carried(), None
    try:
        carried.add_function(name, function)
    except Uncarriable as reason:
        carried, obstacle = Carried(), str(reason)
    origin = Origin(name, None, tuple(sorted(carried.imports)), tuple(carried.statements), obstacle=obstacle)
    if module and module.__name__ != "__main__" and getattr(module, name, None) is function and module.__spec__:
        origin = origin if is_users(module) and not _imports_relatively(carried) else Origin(name)
        return replace(
            origin,
            module=module.__name__,
            roots=roots_of([module.__name__]),
            obstacle=None,
        )
    return replace(origin, roots=roots_of(carried.modules))


def _imports_relatively(carried: Carried) -> bool:
    """Such source works only inside its package."""
    nodes = ast.walk(ast.parse("\n".join(carried.statements)))
    return any(isinstance(node, ast.ImportFrom) and node.level for node in nodes)


def _parsed(file: str) -> ast.Module:
    try:
        return ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _file_of(name: str) -> str:
    """Found without importing anything."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) or ""
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return (spec and spec.origin) or ""


def roots_of(modules: Iterable[str]) -> tuple[str, ...]:
    """Where the user's own among these modules are, and those that they import in turn."""
    roots: list[str] = []
    seen, pending = {"__main__"}, sorted(modules)
    while pending:
        name = pending.pop(0)
        if name in seen:
            continue
        seen.add(name)
        file = _file_of(name)
        if not file and "." in name:
            pending.append(package_of(name))
        if not file and name in sys.modules:  # a folder with no __init__.py
            roots += [
                str(Path(folder).parents[name.count(".")]) for folder in getattr(sys.modules[name], "__path__", ())
            ]
        if not is_users_file(name, file):
            continue
        roots.append(str(root_of(name, file)))
        for node in ast.walk(_parsed(file)):
            if isinstance(node, ast.Import):
                pending += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                pending.append(node.module)
    return tuple(dict.fromkeys(roots))
