"""How an exported test gets at a user's function: by importing it, or by carrying its source."""

import ast
import builtins
import dis
import inspect
import math
import sys
import textwrap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trtlab.scanning.user_code import is_users


class _Uncarriable(Exception):
    pass


def origin_of(function: Any) -> dict[str, Any]:
    """JSON data with `module`, or with `imports` and `source`, or with the `obstacle` to both."""
    name = getattr(function, "__name__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    if module and module.__name__ != "__main__" and getattr(module, name, None) is function and module.__spec__:
        origin = {"name": name, "module": module.__name__}
        if is_users(module):
            path = Path(str(module.__file__)).resolve()
            levels = module.__name__.count(".") + (path.stem == "__init__")
            origin["root"] = str(path.parents[levels])
        return origin
    carried = Carried()
    try:
        carried.add_function(name, function)
    except _Uncarriable as reason:
        return {"name": name, "obstacle": str(reason)}
    return {"name": name, "imports": sorted(carried.imports), "source": carried.definitions}


def _global_names(code: CodeType) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return names + [name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each)]


class Carried:
    """A function's source, after that of everything it uses."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._values: dict[str, Any] = {}

    def add_function(self, name: str, function: Any) -> None:
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise _Uncarriable(f"{name or type(function).__name__} is not a function made with def")
        self._values[name] = function
        try:
            source = textwrap.dedent(inspect.getsource(function)).rstrip()
            (definition,) = ast.parse(source).body
        except (OSError, SyntaxError, ValueError):
            raise _Uncarriable(f"the source of {name} can't be found") from None
        assert isinstance(definition, ast.FunctionDef)
        scope = function.__globals__ | inspect.getclosurevars(function).nonlocals  # type: ignore[operator]
        # Defaults, annotations and decorators are evaluated outside the function's own code.
        outer = [definition.args, *definition.decorator_list, *filter(None, [definition.returns])]
        header = [node.id for part in outer for node in ast.walk(part) if isinstance(node, ast.Name)]
        for used in dict.fromkeys([*header, *function.__code__.co_freevars, *_global_names(function.__code__)]):
            if not used.isidentifier():  # pytest's rewritten asserts use such names
                continue
            if used in scope:
                self._add(used, scope[used], name)
            elif not hasattr(builtins, used):
                raise _Uncarriable(f"{name} uses {used}, which is not defined")
        self.definitions.append(source if name == definition.name else f"{source}\n\n\n{name} = {definition.name}")

    def _add(self, name: str, value: Any, user: str) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise _Uncarriable(f"the name {name} stands for two things")
            return
        self._values[name] = value
        home = sys.modules.get(getattr(value, "__module__", None) or "")
        own_name = getattr(value, "__name__", "")
        if isinstance(value, ModuleType):
            self.imports.add(f"import {own_name}" + ("" if name == own_name else f" as {name}"))
        elif home and home.__name__ != "__main__" and not is_users(home) and getattr(home, own_name, None) is value:
            self.imports.add(f"from {home.__name__} import {own_name}" + ("" if name == own_name else f" as {name}"))
        elif isinstance(value, FunctionType):
            self.add_function(name, value)
        else:
            self.definitions.append(f"{name} = {self._literal(value, f'{user} uses {name}')}")

    def _literal(self, value: Any, use: str) -> str:
        kind = type(value)
        if kind in (int, str, bytes, bool, type(None)):
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if kind in (list, tuple):
            items = "".join(f"{self._literal(each, use)}, " for each in value)
            return f"[{items[:-2]}]" if kind is list else f"({items[:-1]})"
        if kind is dict:
            return "{" + ", ".join(f"{self._literal(k, use)}: {self._literal(v, use)}" for k, v in value.items()) + "}"
        if kind.__module__.startswith("tensorrt") and hasattr(kind, "__members__"):
            module = "tensorrt_rtx" if "rtx" in kind.__module__ else "tensorrt"
            self.imports.add(f"import {module}")
            return f"{module}.{kind.__name__}.{value.name}"
        raise _Uncarriable(f"{use}, a {kind.__name__} made outside it; make it inside, or move both to a module")
