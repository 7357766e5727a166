"""A scan in the background. It belongs to the kernel, so it outlives the widget that started it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtlab.analysis.review import has_subject, merge_notes
from trtlab.core.files import PathLike, is_same_file
from trtlab.core.options import Options
from trtlab.core.values import counted, upper_first
from trtlab.runs.known import KnownIssue
from trtlab.runs.known_file import KnownSource, read_known
from trtlab.runs.scan import Scope
from trtlab.runs.store import Store
from trtlab.runs.table import Table, read_table
from trtlab.scans.scanner import Scanner
from trtlab.scans.work import Work, vocabulary_of_work
from trtlab.workbench.keeping import glance, short
from trtlab.workbench.part import Message, words_for
from trtlab.workers.errands import Watch

_UNDER_WAY: list["Job"] = []
_DOING = {"convert": "Converting", "build": "Building", "run": "Running"}


def job_under_way() -> "Job | None":
    return next(reversed(_UNDER_WAY), None)


@dataclass(frozen=True)
class Order:
    work: Callable[[Watch], Work]
    file: Callable[[str], PathLike | Store]  # from the TensorRT that will scan
    options: Options
    workers: int | None = None
    client: Any = None
    known: KnownSource | None = None
    before: Table | None = None  # the run that was shown, whose notes and known issues carry over to the same subject
    issues: list[KnownIssue] | None = None  # in place of `known` and of those that would carry over
    screen: bool = False  # stop once the cases are screened

    def before_if_of(self, scope: Scope) -> Table | None:
        """The run that was shown, if it has the subject of the coming scan."""
        return self.before if self.before is not None and has_subject(self.before, scope) else None


class Job:
    is_a_scan = True

    def __init__(self, order: Order) -> None:
        self.order = order
        self.work: Work | None = None
        self.store: Store | None = None  # once the scan has claimed its file
        self.ending: Message | None = None
        self.ended, self.cancelled = threading.Event(), threading.Event()
        self._scanner: Scanner | None = None
        self._started = time.monotonic()
        self.doing = ""  # in long work on a whole model
        self._watch = Watch(lambda words: setattr(self, "doing", words), self.cancelled)
        _UNDER_WAY.append(self)
        threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        self.cancelled.set()

    @property
    def progress(self) -> tuple[int, int]:
        return (self._scanner.done, self.work.count) if self._scanner and self.work else (0, 0)

    @property
    def status(self) -> str:
        scanner, (done, count) = self._scanner, self.progress
        if self.cancelled.is_set():
            return "Cancelling…"
        if scanner is None or self.work is None or not done:
            return f"{upper_first(self.doing)}…" if self.doing and not scanner else "Starting…"
        computed = done - scanner.reused
        seconds = (time.monotonic() - scanner.pass_started) / max(computed, 1) * (count - done)
        left = f", {seconds:.0f} s left" if computed > 1 else ""
        doing = "Screening" if scanner.is_screening else _DOING[scanner.depth or "convert"]
        return f"{doing} {self.work.scope.title}: {done:,} of {count:,}{left}"

    def _run(self) -> None:
        try:
            self.ending = Message(self._work())
        except CancelledError:
            self.ending = Message("Cancelled.")
        except Exception as error:
            self.ending = Message(words_for(error), "error")
        finally:
            _UNDER_WAY.remove(self)
            self.ended.set()

    def _work(self) -> str:
        order = self.order
        self.work = work = order.work(self._watch)
        issues = order.issues
        if issues is None and order.known is not None:
            issues = read_known(order.known, vocabulary_of_work(work))
        before = order.before_if_of(work.scope)
        scanner = Scanner(work, order.options, order.workers, order.client, order.screen)
        scanner.cancelled = self.cancelled
        if self.cancelled.is_set():
            return "Cancelled before the first case."
        file = order.file(scanner.tensorrt)
        store = file if isinstance(file, Store) else Store(file, create=True)
        scanner.begin(store, standing_issues(store.path, before) if issues is None else issues)
        self._scanner, self.store = scanner, store
        scanner.run(preview=True)
        return self._summary(scanner, store) + carried_notes(before, store)

    def _summary(self, scanner: Scanner, store: Store) -> str:
        if self.cancelled.is_set():
            return f"Cancelled. The file keeps {counted(store.tally()[1], 'result')}."
        reused = f", {scanner.reused:,} of them reused unchanged" if scanner.reused else ""
        return f"Done: {counted(scanner.done, 'case')} in {time.monotonic() - self._started:.1f} s{reused}."


def standing_issues(path: Path, before: Table | None) -> list[KnownIssue]:
    """Those that the file was last scanned under or, for a new file or the shown one, those of the shown run."""
    saved = glance(path)
    if saved and not (before and is_same_file(before.store.path, path)):
        return list(saved.scan.issues)
    return before.issues if before else []


def carried_notes(before: Table | None, store: Store) -> str:
    if before is None or before.store.path == store.path or not before.store.path.exists():
        return ""
    left_out = merge_notes(read_table(store), before).left_out
    return f" {short(before.store.path)} keeps {counted(left_out, 'note')} on other cases." if left_out else ""
