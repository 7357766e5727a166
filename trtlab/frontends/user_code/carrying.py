"""A function's source, after that of everything it uses, with the values that it has now."""

import ast
import builtins
import dis
import inspect
import math
import sys
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trtlab.frontends.user_code.modules import is_users

_MODULES_OWN = {"__file__", "__name__"}


class Uncarriable(Exception):
    pass


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def global_names(code: CodeType) -> list[str]:
    names = (step.argval for step in _instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [name for name in names if name.isidentifier()]  # pytest's rewritten asserts use other names


def _definition(name: str, function: FunctionType) -> tuple[str, ast.FunctionDef]:
    """The `def` of the function's own code. A decorator has done its work already, so none is kept."""
    try:
        source = textwrap.dedent(inspect.getsource(function.__code__)).rstrip()
        source = "\n".join(source.split("\n")[ast.parse(source).body[0].lineno - 1 :])
        (definition,) = ast.parse(source).body
    except (OSError, SyntaxError, ValueError, IndexError):
        raise Uncarriable(f"the source of {name} can't be found") from None
    if not isinstance(definition, ast.FunctionDef) or definition.name != function.__code__.co_name:
        raise Uncarriable(f"the file of {name} has changed since it was defined")
    return source, definition


def _replaced(source: str, node: ast.expr, text: str) -> str:
    lines = source.encode().splitlines(keepends=True)  # columns count bytes
    before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
    last = node.end_lineno or node.lineno
    after = lines[last - 1][node.end_col_offset :] + b"".join(lines[last:])
    return before.decode() + text + after.decode()


class Carried:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self.modules: set[str] = set()  # all that the source imports, inside its functions too
        self._values: dict[str, Any] = {}

    def add_function(self, name: str, function: Any) -> None:
        """Raises Uncarriable."""
        if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
            raise Uncarriable(f"{name or type(function).__name__} is not a function made with def")
        self._values[name] = function
        source, definition = _definition(name, function)
        source = self._with_present_defaults(source, definition, function, name)
        self._add_globals(function, definition, name)
        self.modules |= {step.argval for step in _instructions(function.__code__) if step.opname == "IMPORT_NAME"}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        enclosed = {variable: _contents(cell, variable, name) for variable, cell in cells}
        # The test's own module needs these to stay its own.
        enclosed |= {
            key: function.__globals__[key]
            for key in _MODULES_OWN & function.__globals__.keys() & {*global_names(function.__code__)}
        }
        if enclosed.get(definition.name) is function:
            del enclosed[definition.name]
        if name == definition.name and not enclosed:
            self.statements.append(source)
            return
        # Its own scope keeps the names of what it encloses, and of its `def`, apart from all others.
        arguments = ", ".join(self._expression(value, variable, name) for variable, value in enclosed.items())
        body = textwrap.indent(f"{source}\n\nreturn {definition.name}", "    ")
        self.statements += [f"def _make_{name}({', '.join(enclosed)}):\n{body}", f"{name} = _make_{name}({arguments})"]

    def has_bound(self, name: str, value: Any) -> None:
        """The caller's own statement has given a name its value."""
        self._values[name] = value

    def add_decorated(self, function: FunctionType, decorator: str) -> bool:
        """Adds a function with its decorators, which must run again. False if it lacks that one or is a closure."""
        _, definition = _definition(function.__name__, function)
        source = textwrap.dedent(inspect.getsource(function.__code__)).rstrip()
        decorators = ast.parse(source).body[0].decorator_list  # type: ignore[attr-defined]
        if function.__closure__ or not any(decorator in ast.unparse(used) for used in decorators):
            return False
        nodes = [node for used in decorators for node in ast.walk(used)]
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node.id not in own)
        if any(name not in function.__globals__ and not hasattr(builtins, name) for name in used):
            return False
        for name in used.keys() & function.__globals__.keys():
            self._bind(name, function.__globals__[name], function.__name__)
        self._add_globals(function, definition, function.__name__)
        self.statements.append(source)
        return True

    def _with_present_defaults(
        self, source: str, definition: ast.FunctionDef, function: FunctionType, name: str
    ) -> str:
        """A default was evaluated at the `def`, and its expression may mean something else by now."""
        arguments = definition.args
        defaults = list(zip(arguments.defaults, function.__defaults__ or (), strict=False))
        for argument, node in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            if node and argument.arg in (function.__kwdefaults__ or {}):
                defaults.append((node, (function.__kwdefaults__ or {})[argument.arg]))
        for node, value in reversed(defaults):
            variable = node.id if isinstance(node, ast.Name) else "default"
            source = _replaced(source, node, self._expression(value, variable, name))
        return source

    def _add_globals(self, function: FunctionType, definition: ast.FunctionDef, user: str) -> None:
        scope = function.__globals__
        annotations = [node.annotation for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
        annotated = (node for part in (*annotations, definition.returns) if part for node in ast.walk(part))
        used = [node.id for node in annotated if isinstance(node, ast.Name)] + global_names(function.__code__)
        for name in dict.fromkeys(name for name in used if name not in _MODULES_OWN):
            if name in scope:
                self._bind(name, scope[name], user)
            elif not hasattr(builtins, name):
                raise Uncarriable(f"{user} uses {name}, which is not defined")
            if isinstance(scope.get(name), ModuleType):
                self._add_submodules(scope[name].__name__, function.__code__)

    def _add_submodules(self, package: str, code: CodeType) -> None:
        """Importing a package of the user's need not import the modules that are reached through it."""
        for attribute in dict.fromkeys(step.argval for step in _instructions(code) if step.opname.startswith("LOAD_")):
            name = f"{package}.{attribute}" if isinstance(attribute, str) else ""
            if is_users(sys.modules.get(name)) and name not in self.modules:
                self.statements.append(self._import_call(name))
                self._add_submodules(name, code)

    def _import_call(self, module: str) -> str:
        """A statement and no `import` line, since the import path must be set first."""
        self.imports.add("import importlib")
        self.modules.add(module)
        return f'importlib.import_module("{module}")'

    def _expression(self, value: Any, variable: str, user: str) -> str:
        """Source that gives `value`: a literal, or a name that is bound to it."""
        if not (callable(value) or isinstance(value, ModuleType)):
            return self._literal(value, f"{user} uses {variable}")
        name = next((name for name, held in self._values.items() if held is value), f"_{variable}_{len(self._values)}")
        self._bind(name, value, user)
        return name

    def _bind(self, name: str, value: Any, user: str) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise Uncarriable(f"the name {name} stands for two things")
            return
        self._values[name] = value
        home = sys.modules.get(getattr(value, "__module__", None) or "")
        own_name = getattr(value, "__name__", "")
        alias = "" if name == own_name else f" as {name}"
        if type(value) is ModuleType and (is_users(value) or _is_namespace(value)):
            self.statements.append(f"{name} = {self._import_call(own_name)}")
        elif type(value).__module__ == "torch._ops":
            self.imports.add("import torch")
            self.statements.append(f"{name} = torch.ops.{value.name if isinstance(value, ModuleType) else value}")
        elif isinstance(value, ModuleType):
            self.imports.add(f"import {own_name}{alias}")
        elif home and home.__name__ != "__main__" and not is_users(home) and getattr(home, own_name, None) is value:
            self.imports.add(f"from {home.__name__} import {own_name}{alias}")
        elif isinstance(value, FunctionType):
            self.add_function(name, value)
        elif home and home.__name__ != "__main__" and getattr(home, own_name, None) is value:  # such as a class
            self.statements.append(f"{name} = {self._import_call(home.__name__)}.{own_name}")
        else:
            self.statements.append(f"{name} = {self._literal(value, f'{user} uses {name}')}")

    def _literal(self, value: Any, use: str) -> str:
        kind = type(value)
        if kind in (int, str, bytes, bool, type(None)):
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if kind in (list, tuple):
            items = "".join(f"{self._literal(item, use)}, " for item in value)
            return f"[{items[:-2]}]" if kind is list else f"({items[:-1]})"
        if kind is dict:
            return "{" + ", ".join(f"{self._literal(k, use)}: {self._literal(v, use)}" for k, v in value.items()) + "}"
        if kind.__module__.startswith("tensorrt") and hasattr(kind, "__members__"):
            module = "tensorrt_rtx" if "rtx" in kind.__module__ else "tensorrt"
            self.imports.add(f"import {module}")
            return f"{module}.{kind.__name__}.{value.name}"
        raise Uncarriable(f"{use}, a {kind.__name__} made outside it; make it inside, or move both to a module")


def _contents(cell: Any, variable: str, user: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise Uncarriable(f"{user} uses {variable}, which is not defined") from None


def _is_namespace(module: ModuleType) -> bool:
    """A folder with no `__init__.py`."""
    return module.__spec__ is not None and module.__spec__.origin is None
