"""Carrying users' functions into workers, so that an edit always takes effect."""

import importlib
import io
import marshal
import os
import pickle
import sys
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType
from typing import Any

import cloudpickle

from trtlab.core.errors import OutOfDate, UsageError, first_line
from trtlab.frontends.user_code.assigned import assign_on_import, changed_settings
from trtlab.frontends.user_code.modules import Imports, is_users, package_of
from trtlab.reach.sources import texts_of


@dataclass(frozen=True)
class PickledCode:
    """Some of the user's code, pickled by value, with what it takes to import what it refers to."""

    title: str
    payload: bytes = field(compare=False)
    import_path: tuple[str, ...] = field(compare=False)
    folder: str = field(compare=False)  # the working one, for a function that opens files by relative paths
    packages: frozenset[str] = field(compare=False)  # those that define its functions
    settings: bytes = field(compare=False)  # pickled: what was assigned in memory to the user's modules
    texts: dict[str, str | None] = field(compare=False)  # by file, of the code that travels by value
    serial: str = field(default_factory=lambda: uuid.uuid4().hex)  # makes each scan open it afresh
    may_need_a_new_worker: bool = False  # it defines what a process can define only once

    def open(self) -> Any:
        """Unpickles the code, in a worker. Raises UsageError or OutOfDate."""
        return _open(self)


class _Pickler(cloudpickle.Pickler):
    """Keeps the file of each function's code, which cloudpickle drops, and which coverage and tracebacks need."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: list[CodeType] = []

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        self.codes.append(value)
        return marshal.loads, (marshal.dumps(value),)


def pack(thing: Any, title: str, functions: Collection[Any]) -> PickledCode:
    """`functions` are those in `thing` whose own modules must not be imported from disk again."""
    payload = io.BytesIO()
    pickler = _Pickler(payload)
    homes = {getattr(function, "__module__", None) or "" for function in functions}
    unregistered = homes - cloudpickle.list_registry_pickle_by_value()
    by_value = [sys.modules[home] for home in unregistered if is_users(sys.modules.get(home))]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(thing)
    except (TypeError, pickle.PicklingError, AttributeError) as error:
        raise UsageError(
            f"{title} can't be sent to a worker process: {first_line(error)}. "
            "Make that object inside the function, not outside it."
        ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    import_path, packages = tuple(map(os.path.abspath, sys.path)), frozenset(map(package_of, homes))
    settings, texts = pickle.dumps(changed_settings()), texts_of(pickler.codes)
    return PickledCode(title, payload.getvalue(), import_path, os.getcwd(), packages, settings, texts)


@cache
def imports() -> Imports:
    return Imports()


@lru_cache(maxsize=16)
def _open(code: PickledCode) -> Any:
    is_first = not _open.cache_info().currsize
    imports().refresh(code.packages)
    sys.path[:] = dict.fromkeys([*code.import_path, *sys.path])
    importlib.invalidate_caches()
    with suppress(OSError):  # another machine may lack it
        os.chdir(code.folder)
    try:
        assign_on_import(pickle.loads(code.settings))
        return pickle.loads(code.payload)
    except (Exception, SystemExit) as error:
        if code.may_need_a_new_worker and not is_first:
            raise OutOfDate from None
        raise UsageError(f"{code.title} can't be loaded in a worker process: {type(error).__name__}: {error}") from None
