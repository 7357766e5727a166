"""A scan, an audit or a fix in the background. It belongs to the process, so it outlives the widget that started it."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtlab.analysis.review import has_subject, merge_notes
from trtlab.api.plans import Plan
from trtlab.api.run import Run
from trtlab.core.environment import Environment
from trtlab.core.errors import TrtlabError, unknown, words_for
from trtlab.core.files import PathLike, is_same_file, short
from trtlab.core.options import Options, take_options
from trtlab.core.values import counted, upper_first
from trtlab.execution.models.auditor import scanner_for
from trtlab.execution.models.fixing import Fixer
from trtlab.execution.models.request import for_a_model
from trtlab.execution.scans.request import Request
from trtlab.execution.scans.scanner import Scanner
from trtlab.execution.scans.work import Work, vocabulary_of_work
from trtlab.execution.screening.choosing import check_screen
from trtlab.execution.user_code import UserCode
from trtlab.execution.workers import machine
from trtlab.execution.workers.pool import default_workers
from trtlab.execution.workers.watching import Watch
from trtlab.store.known import KnownIssue
from trtlab.store.known_file import KnownSource, read_known
from trtlab.store.run_file import Store
from trtlab.store.scan import Scope
from trtlab.store.table import Table, read_table

_UNDER_WAY: list["Job"] = []
_DOING = {"convert": "Converting", "build": "Building", "run": "Running"}


def job_under_way() -> "Job | None":
    return next(reversed(_UNDER_WAY), None)


def cancel_job(name: str) -> None:
    for job in list(_UNDER_WAY):
        if job.name == name:
            job.cancel()


@dataclass(frozen=True)
class ScanSettings:
    """How to scan, whatever is scanned."""

    options: Options
    workers: int | None = None
    client: Any = None
    known: KnownSource | None = None
    screen: bool = False  # stop once the cases are screened

    @classmethod
    def of(cls, keywords: dict[str, Any]) -> "ScanSettings":
        """Made from the options of `scan`. Raises UsageError now, and not at the first scan."""
        given = {name: keywords.pop(name, None) for name in ("workers", "client", "known")}
        screen, options = keywords.pop("screen", None) or False, take_options(keywords)
        for name in keywords.keys() - {"progress"}:
            raise unknown("option", name, [*vars(options), *given, "screen", "path", "sample"])
        check_screen(screen, options)
        read_known(given["known"])
        return cls(options, screen=screen, **given)

    def check(self, request: Request, found: Environment) -> None:
        """Raises what a scan would for settings that this machine can't meet."""
        machine.settle(self.options, found, {name: request.values(name) for name in machine.DEMANDS})

    def warm_up(self) -> Environment:
        """Starts the workers, and learns from them what this machine can do. Raises UnavailableError."""
        return machine.environment(self.options.edition, self.options.driver, self.workers or default_workers())


@dataclass(frozen=True)
class Order:
    """What a job is to do, and where its results go."""

    plan: Plan
    file: Callable[[str], PathLike | Store]  # from the TensorRT that will scan
    settings: ScanSettings
    before: Table | None = None  # the run that was shown, whose notes and known issues carry over to the same subject
    issues: list[KnownIssue] | None = None  # in place of the settings' known issues, and of those that would carry over
    noted: Sequence[Path] = ()  # earlier files, whose notes also carry over to the same subject


class Job:
    """Starts at once, on a thread of its own."""

    def __init__(self, order: Order) -> None:
        self.order, self.name = order, uuid.uuid4().hex
        self.work: Work | None = None
        self.store: Store | None = None  # once there are results to show
        self.ending, self.has_failed = "", False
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
    def run(self) -> Run:
        """The results so far."""
        assert self.store
        return Run(read_table(self.store), self.work.code if self.work else UserCode())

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
        doing = "Building in groups," if scanner.is_screening else _DOING[scanner.depth or "convert"]
        return f"{doing} {self.work.scope.title}: {done:,} of {count:,}{left}"

    def _run(self) -> None:
        try:
            self.ending = self._work()
        except CancelledError:
            self.ending = "Cancelled."
        except Exception as error:
            self.ending, self.has_failed = words_for(error), True
        finally:
            _UNDER_WAY.remove(self)
            self.ended.set()

    def _work(self) -> str:
        order, settings = self.order, self.order.settings
        work = order.plan.work(settings.options, self._watch)
        scope, issues = work.scope, order.issues
        if issues is None and settings.known is not None:
            issues = read_known(settings.known, vocabulary_of_work(work))
        if scope.is_audit:
            scanner = scanner_for(work, for_a_model(settings.options), settings.workers, None, False, self._watch)
        else:
            scanner = Scanner(work, settings.options, settings.workers, settings.client, settings.screen, self._watch)
        if self.cancelled.is_set():
            return "Cancelled before the first case."
        file = order.file(scanner.tensorrt)
        store = file if isinstance(file, Store) else Store(file, create=True)
        before = order.before if order.before is not None and has_subject(order.before, scope) else None
        issues, remark = _carried_issues(store, before, scope) if issues is None else (issues, "")
        scanner.begin(store, issues)
        if not scope.is_audit:  # whose nodes alone are no verdict, so it shows only at its end
            self.work, self._scanner, self.store = work, scanner, store
        scanner.run(preview=True)
        if scope.is_audit and self.cancelled.is_set():
            raise CancelledError
        self.store = store
        remark += _carried_notes(before, store)
        _take_notes_of(order.noted, scope, store)
        return self._summary(scanner, store) + remark

    def _summary(self, scanner: Scanner, store: Store) -> str:
        if self.work is None and (audit := self.run.audit):
            return f"Done: {self.order.plan.title} {audit.status}."
        if self.cancelled.is_set():
            return f"Cancelled. The file keeps {counted(sum(store.tally().values()), 'result')}."
        reused = f", {scanner.reused:,} of them reused unchanged" if scanner.reused else ""
        return f"Done: {counted(scanner.done, 'case')} in {time.monotonic() - self._started:.1f} s{reused}."


class FixJob(Job):
    def __init__(self, order: Order, fixer: Fixer) -> None:
        self._fixer = fixer
        super().__init__(order)

    def _work(self) -> str:
        settings = self.order.settings
        file = self.order.file(settings.warm_up().title)
        assert not isinstance(file, Store) and self._fixer.output
        self.store = self._fixer.run(for_a_model(settings.options), file, settings.workers, settings.known, self._watch)
        audit, copy = self.run.audit, short(self._fixer.output)
        assert audit
        if not audit.run.table.scans[-1].scope.changes:
            return f"No cure applies, so {copy} is the same as the original."
        return f"Wrote {copy}. Its audit: {audit.status}."


def _carried_issues(store: Store, before: Table | None, scope: Scope) -> tuple[list[KnownIssue], str]:
    """Those that the file was last scanned under or, for a new file or the shown one, those of the shown run.

    Nothing tells a new version of a model from another model under its name, so only the very same model keeps them.
    Then the remark says so.
    """
    scans = store.scans()
    if before and (not scans or is_same_file(before.store.path, store.path)):
        earlier, issues = before.scans[-1].scope, before.issues
    elif scans:
        earlier, issues = scans[-1].scope, list(scans[-1].issues)
    else:
        return [], ""
    if issues and (scope.model_digest or scope.model_file) and not earlier.has_same_model(scope):
        return [], f" The known issues were for another {scope.title}, so they are not applied; Share applies them."
    return issues, ""


def _carried_notes(before: Table | None, store: Store) -> str:
    if before is None or before.store.path == store.path or not before.store.path.exists():
        return ""
    left_out = merge_notes(read_table(store), before).left_out
    return f" {short(before.store.path)} keeps {counted(left_out, 'note')} on other cases." if left_out else ""


def _take_notes_of(files: Sequence[Path], scope: Scope, store: Store) -> None:
    for file in files:
        if not is_same_file(file, store.path):
            with suppress(TrtlabError):  # it has gone, or been damaged, since the scan began
                if has_subject(earlier := read_table(Store(file)), scope):
                    merge_notes(read_table(store), earlier)
