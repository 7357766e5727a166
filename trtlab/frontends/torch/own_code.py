"""The user's own part in a PyTorch case: a function or module, custom ops, and registered converters.

This process's registrations are gathered for each scan, and a worker holds only those of its present case.
"""

import copyreg
import importlib
import inspect
import os
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

_REGISTRY = "torch_tensorrt.dynamo.conversion._ConverterRegistry"
_CUSTOM_OPS = "torch._library.custom_ops"


def is_built_in(function: Any) -> bool:
    function = function.func if isinstance(function, partial) else function
    return (getattr(function, "__module__", None) or "").partition(".")[0] in ("torch_tensorrt", "torch")


def place_of(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return place_of_code(code) if code else ""


def place_of_code(code: types.CodeType) -> str:
    file = re.sub(r".*[/\\](?=torch_tensorrt[/\\])", "", code.co_filename)
    return f"{'a notebook cell' if 'ipykernel_' in file else file}:{code.co_firstlineno}"


def _home(function: Any) -> str | None:
    """The module whose import defines a function; None for one of a notebook or script, or made in another."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    is_global = "<locals>" not in getattr(function, "__qualname__", "<locals>")
    return function.__module__ if is_global and module and module.__name__ != "__main__" and module.__spec__ else None


@dataclass(frozen=True)
class Registration:
    target: Any  # the op
    support: Any  # Torch-TensorRT's ConverterSupport
    is_shadowed: bool  # at its priority, Torch-TensorRT would try a converter of its own first
    place: str  # as seen from the process that registered it

    @property
    def function(self) -> Any:
        return self.support.converter_implementation


def _is_withdrawn(function: Any, rivals: list[Any]) -> bool:
    """Whether a converter was deleted, or replaced by running its cell again, which registers a namesake."""
    plain = inspect.unwrap(function)
    if not inspect.isfunction(plain) or not plain.__qualname__.isidentifier():
        return False
    now = plain.__globals__.get(plain.__name__)
    return now is None or (inspect.unwrap(now) is not plain and inspect.unwrap(now) in map(inspect.unwrap, rivals))


def registrations() -> list[Registration]:
    """The user's, the newest first."""
    found = []
    registry = getattr(sys.modules.get(_REGISTRY), "DYNAMO_ATEN_CONVERTERS", {})
    rivals: dict[str, list[Any]] = {}  # by name, since defining a custom op again makes another object
    for target, supports in registry.items():
        rivals.setdefault(str(target), []).extend(support.converter_implementation for support in supports)
    for target, supports in reversed(registry.items()):
        functions = [support.converter_implementation for support in supports]
        flags = list(map(is_built_in, functions))
        first = flags.index(True) if any(flags) else 0
        # High priority puts a converter at the front, and the standard one at the back.
        for place in (*range(first), *reversed(range(first, len(supports)))):
            if not flags[place] and not _is_withdrawn(functions[place], rivals[str(target)]):
                found.append(Registration(target, supports[place], any(flags[:place]), place_of(functions[place])))
    return found


def custom_ops() -> list[Any]:
    """The user's, as made by `torch.library.custom_op`."""
    definitions = getattr(sys.modules.get(_CUSTOM_OPS), "OPDEFS", {}).values()
    return [definition for definition in definitions if not is_built_in(definition._init_fn)]


def _define_custom_op(name: str, schema: str, function: Any, fake: Any) -> Any:
    import torch

    definition = torch.library.custom_op(name, function, mutates_args=(), schema=schema)
    if fake:
        definition.register_fake(fake)
    return definition


def _op_named(path: str) -> Any:
    found = importlib.import_module("torch").ops
    for part in path.split("."):
        found = getattr(found, part)
    return found


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _reduce_custom_op(definition: Any) -> tuple[Any, ...]:
    function = definition._init_fn
    if (home := _home(function)) and getattr(sys.modules[home], function.__name__, None) is definition:
        return _imported, (home, function.__name__)
    return _define_custom_op, (definition._qualname, definition._schema, function, definition._abstract_fn)


def _teach_pickle() -> None:
    """PyTorch's ops, and Torch-TensorRT's alias of TensorRT, refuse to be pickled, but have names."""
    if ops := sys.modules.get("torch._ops"):
        copyreg.pickle(ops.OpOverload, lambda op: (_op_named, (str(op),)))
        copyreg.pickle(ops.OpOverloadPacket, lambda op: (_op_named, (str(op),)))
        copyreg.pickle(ops._OpNamespace, lambda namespace: (_op_named, (namespace.name,)))
    if module := sys.modules.get(_CUSTOM_OPS):
        copyreg.pickle(module.CustomOpDef, _reduce_custom_op)
    if hasattr(alias := sys.modules.get("tensorrt"), "_package_name"):
        copyreg.pickle(type(alias), lambda _: (importlib.import_module, ("tensorrt",)))


@cache
def _built_in_converters() -> dict[Any, list[Any]]:
    """Torch-TensorRT's own converters. A worker first calls this before any of the user's code."""
    return {target: list(supports) for target, supports in sys.modules[_REGISTRY].DYNAMO_ATEN_CONVERTERS.items()}


def _set_registry(registered: list[Registration]) -> None:
    built_in, registry = _built_in_converters(), sys.modules[_REGISTRY].DYNAMO_ATEN_CONVERTERS
    registry.clear()
    for registration in registered:
        registry.setdefault(registration.target, []).append(registration.support)
    for target, supports in built_in.items():
        registry.setdefault(target, []).extend(supports)


class _Modules:
    """Unpickling this runs the user's modules afresh, and gives what they register."""

    def __init__(self, names: list[str], files: tuple[str, ...]) -> None:
        self.names, self.files = names, files

    def __reduce__(self) -> tuple[Any, ...]:
        return _run_modules, (self.names, self.files)


def _run_modules(names: list[str], files: tuple[str, ...]) -> list[Registration]:
    _set_registry([])
    for name in names:
        sys.modules.pop(name, None)  # an installed one is not read again otherwise
        importlib.import_module(name)
    for file in files:
        module = types.ModuleType(Path(file).stem)
        module.__file__ = file
        sys.path.append(os.path.dirname(file))
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    return registrations()


@dataclass(frozen=True, eq=False)
class OwnCode:
    """The fields are unpickled in this order, so ops are defined before anything names them."""

    custom_ops: list[Any] = field(default_factory=list)  # those that no module defines
    modules: Any = ()  # in a worker, what they registered
    registered: list[Registration] = field(default_factory=list)  # those that no module registers
    function: Callable[..., Any] | None = None

    @property
    def is_empty(self) -> bool:
        return (
            not (self.custom_ops or self.modules.names or self.modules.files or self.registered)
            and self.function is None
        )

    @property
    def functions(self) -> list[Any]:
        """Those that travel by value."""
        functions = [self.function if inspect.isfunction(self.function) else type(self.function)]
        functions += [definition._init_fn for definition in self.custom_ops]
        return functions + [registration.function for registration in self.registered]

    def install(self) -> list[Registration]:
        """In a worker: the user's converters go before Torch-TensorRT's, whatever their priority."""
        registered = [*self.registered, *self.modules]
        _set_registry(registered)
        return registered


def gather(function: Callable[..., Any] | None, files: tuple[str, ...]) -> OwnCode:
    """`files` are Python files that only workers run."""
    _teach_pickle()
    definitions, registered = custom_ops(), registrations()
    homes = [
        *(_home(definition._init_fn) for definition in definitions),
        *(_home(registration.function) for registration in registered),
    ]
    return OwnCode(
        [definition for definition in definitions if not _home(definition._init_fn)],
        _Modules(list(dict.fromkeys(filter(None, homes))), files),
        [registration for registration in registered if not _home(registration.function)],
        function,
    )
