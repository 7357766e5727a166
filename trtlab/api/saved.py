"""Run files at a glance, without opening them whole."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from trtlab.core.errors import TrtlabError
from trtlab.store.history import summaries
from trtlab.store.note_store import all_versions
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan


@dataclass(frozen=True)
class Saved:
    """A run file at a glance."""

    path: Path
    changed: float
    scan: Scan  # its last
    tensorrt: str
    cases: int
    failures: int
    notes: int
    has_had_notes: bool  # deleted ones too


@lru_cache(maxsize=1000)
def _glance(path: Path, changed: float, size: int) -> Saved | None:
    with suppress(TrtlabError):
        store = Store(path)
        for last in summaries(store, store.scans()[-1:]):
            versions = all_versions(store)
            notes = sum(not note.has_ended for note in versions)
            return Saved(path, changed, last.scan, last.tensorrt, last.cases, last.failures, notes, bool(versions))
    return None


def glance(path: Path) -> Saved | None:
    """None for what is no run file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return _glance(path.absolute(), status.st_mtime, status.st_size)
