"""Telling the user's own modules from installed ones, and keeping a warm worker's copies of either up to date."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from trtlab.core.errors import OutOfDate
from trtlab.reach.sources import INSTALLED


def _file(module: object) -> str:
    # Some modules answer any attribute by importing more.
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return path if isinstance(path, str) else ""


def package_of(name: str) -> str:
    return name.partition(".")[0]


def root_of(name: str, file: str) -> Path:
    """The entry of the import path under which a module was found."""
    path = Path(os.path.abspath(file))
    return path.parents[min(name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]


@cache
def _installed_in(root: Path) -> frozenset[str]:
    """The packages that an installer put into a folder, such as one on PYTHONPATH."""
    records = (record.read_text(errors="replace") for record in root.glob("*.dist-info/RECORD"))
    paths = (line.partition(",")[0] for record in records for line in record.splitlines())
    return frozenset(path.partition("/")[0].removesuffix(".py") for path in paths)


def is_users_file(name: str, file: str) -> bool:
    if not file.endswith(".py") or file.startswith(INSTALLED) or package_of(name) == "trtlab":
        return False
    return package_of(name) not in _installed_in(root_of(name, file))


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is Python source that is not installed, and so may be edited at any time."""
    return module is not None and is_users_file(getattr(module, "__name__", ""), _file(module))


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Imports:
    """What users' code has imported into a worker. Make it before any such code runs."""

    def __init__(self) -> None:
        self._own = {package_of(name) for name in sys.modules} | sys.stdlib_module_names
        self._stamps: dict[str, tuple[str, tuple[int, int] | None]] = {}
        self._count = len(sys.modules)
        # A cached file counts as fresh after an edit that keeps the source's size and second.
        sys.dont_write_bytecode = True

    def note(self) -> None:
        """Remember the files of the modules that have come since."""
        if len(sys.modules) == self._count:
            return
        for name, module in sys.modules.copy().items():
            if name not in self._stamps and package_of(name) not in self._own:
                self._stamps[name] = (_file(module), _stamp(_file(module)))
        self._count = len(sys.modules)

    def refresh(self, also: Iterable[str]) -> None:
        """Forget the user's packages and those of `also`, so that they are read afresh. Raises OutOfDate."""
        self.note()
        compiled = {package_of(name) for name, (file, _) in self._stamps.items() if file.endswith((".so", ".pyd"))}
        editable = {package_of(name) for name, (file, _) in self._stamps.items() if is_users_file(name, file)}
        forgotten = (editable | set(also)) - compiled
        for name in [name for name in self._stamps if package_of(name) in forgotten]:
            sys.modules.pop(name, None)
            del self._stamps[name]
        self._count = len(sys.modules)
        if any(_stamp(file) != stamp for file, stamp in self._stamps.values()):
            raise OutOfDate
