"""Carrying users' functions into workers, so that an edit always takes effect."""

import dis
import hashlib
import importlib.util
import os
import pickle
import site
import sys
import sysconfig
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from trtlab.errors import UsageError, first_line

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is Python source that is not installed, and so may be edited at any time."""
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if not isinstance(path, str) or not path.endswith(".py") or path.startswith(_INSTALLED):
        return False
    return module is not None and module.__name__.partition(".")[0] != "trtlab"


def _users_modules() -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if is_users(module)}


@dataclass(frozen=True)
class Parcel:
    """An object pickled by value, with what it takes to import what it refers to."""

    payload: bytes
    import_path: tuple[str, ...]
    digest: str  # changes with its code, its globals, and the files of the user's own modules
    serial: str = field(default_factory=lambda: uuid.uuid4().hex)  # makes each scan open it afresh

    def open(self) -> Any:
        return _open(self)


def _imported_inside(function: Any) -> list[str]:
    """The files of modules that a function imports in its own body, which this process may never load."""
    steps = dis.get_instructions(function) if isinstance(function, FunctionType) else ()
    names = [each.argval.partition(".")[0] for each in steps if each.opname == "IMPORT_NAME" and each.argval]
    specs = (importlib.util.find_spec(name) for name in names if name not in sys.modules)
    return [spec.origin for spec in specs if spec and spec.origin and not spec.origin.startswith(_INSTALLED)]


def pack(thing: Any, name: str, functions: Collection[Any]) -> Parcel:
    """`functions` are those in `thing` whose own modules must not be imported from disk again."""
    homes = {getattr(each, "__module__", "") for each in functions} - cloudpickle.list_registry_pickle_by_value()
    by_value = [sys.modules[home] for home in homes if is_users(sys.modules.get(home))]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        payload = cloudpickle.dumps(thing)
    except (TypeError, pickle.PicklingError, AttributeError) as error:
        raise UsageError(
            f"{name} can't be sent to a worker process: {first_line(error)}. "
            "Make that object inside the function, not outside it."
        ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    files = sorted(str(each.__file__) for each in _users_modules().values())
    files += [path for function in functions for path in _imported_inside(function)]
    stamps = [(path, os.stat(path).st_mtime_ns) for path in files if os.path.exists(path)]
    digest = hashlib.sha256(payload + repr(stamps).encode()).hexdigest()
    return Parcel(payload, tuple(os.path.abspath(each) for each in sys.path), digest)


@lru_cache(maxsize=16)
def _open(parcel: Parcel) -> Any:
    # A warm worker may hold an older version of a helper module.
    for name in _users_modules().keys() - {"__main__"}:
        del sys.modules[name]
    sys.path[:] = dict.fromkeys([*parcel.import_path, *sys.path])
    importlib.invalidate_caches()
    return pickle.loads(parcel.payload)
