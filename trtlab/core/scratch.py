"""This process's folder for temporary files, which may hold a user's model and inputs.

A kernel that is killed removes nothing. So each process locks its folder, and removes those that no one has locked.
"""

import atexit
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_PREFIX = "trtlab-scratch-"
_YOUNG_SECONDS = 60  # its process may be about to take the lock

_held: dict[Path, BaseFileLock] = {}
_making = threading.Lock()


def scratch_folder() -> Path:
    with _making:
        if existing := next(filter(Path.is_dir, _held), None):  # the system may clear out its temporary files
            return existing
        _remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        _held[folder] = FileLock(folder / "lock", thread_local=False)
        _held[folder].acquire()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # it is held, or is another user's
            if not folder.is_symlink() and time.time() - (folder / "lock").stat().st_mtime > _YOUNG_SECONDS:
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
