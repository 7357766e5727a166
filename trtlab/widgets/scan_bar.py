"""Starting, following and cancelling a scan in the background."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ipywidgets

from trtlab.core.environment import DEPTHS
from trtlab.core.errors import TrtlabError, UsageError, unknown
from trtlab.core.options import take_options
from trtlab.run import Run
from trtlab.runs.known_file import read_known
from trtlab.runs.store import Store
from trtlab.runs.table import Table
from trtlab.scans.scanner import Scanner
from trtlab.scans.work import Work, vocabulary_of_work
from trtlab.widgets.assemble import Assemble
from trtlab.widgets.basics import Panel, View, button, dropdown, row, show_if, text_field
from trtlab.workers import machine
from trtlab.workers.pool import default_workers

_REDRAW_SECONDS = 0.3
_REDRAW_SHARE = 0.15  # of the time, at most, so that a large run's redraws don't slow its scan


class ScanBar(Panel):
    """Scans what an `Assemble` holds. `run` has the results so far, and `on_results` gets them as they grow.

    `options` are those of `trtlab.scan`, such as `edition`, `workers`, `client`, `path` or `known`.
    """

    def __init__(
        self, assemble: Assemble, on_results: Callable[[Run], None] = lambda run: None, **options: Any
    ) -> None:
        super().__init__()
        self.run: Run | None = None
        self._on_results = on_results
        self._workers, self._client = options.pop("workers", None), options.pop("client", None)
        self._known, path = options.pop("known", None), options.pop("path", None)
        options.pop("progress", None)  # it has a bar of its own
        self._options = take_options(options)
        for name in options:
            raise unknown("option", name, [*vars(self._options), "workers", "client", "known", "path"])
        read_known(self._known)  # a mistake shows here, and not at the first scan
        self._thread: threading.Thread | None = None
        self._cancelled = threading.Event()
        self._scanner: Scanner | None = None
        self.messages, self._status = View(), View()
        self.depth = dropdown("Depth", [("deepest", ""), *((each, each) for each in DEPTHS)])
        self.depth.value = self._options.depth or ""
        self.path = text_field(
            "Run file", os.fspath(path or ""), width=270, placeholder="optional, such as pool.trtlab"
        )
        self._progress = ipywidgets.IntProgress(layout={"width": "140px"})
        self._scan = button("Scan", lambda: self.start(assemble.request()), self.messages, primary=True)
        self._cancel = button("Cancel", self.cancel, self.messages)
        self.children = [
            row(self._scan, self._cancel, self.depth, self.path, self._progress, self._status),
            self.messages,
        ]
        self._show_running(False)
        if self._client is None:
            threading.Thread(target=self._warm_up, daemon=True).start()

    def _warm_up(self) -> None:
        with suppress(TrtlabError):  # a machine with no TensorRT can still review runs
            machine.environment(self._options.edition, self._options.driver, self._workers or default_workers())

    def _show_running(self, running: bool) -> None:
        self._scan.disabled = running
        show_if(self._cancel, running)
        show_if(self._progress, running)

    def start(self, work: Work | Callable[[], Work], into: Run | None = None) -> None:
        """Returns at once. A function is called on the background thread. `into` is a run to add to, on its terms."""
        if self._thread and self._thread.is_alive():
            raise UsageError("a scan is under way; cancel it or wait for it")
        self._cancelled.clear()
        self._progress.value = 0
        self._status.say("Starting…")
        self._show_running(True)
        self._thread = threading.Thread(target=self._background, args=(work, into), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()
        if self._scanner:
            self._scanner.cancelled.set()

    def wait(self, timeout: float | None = None) -> Run | None:
        """Block until the scan has ended, and return its run."""
        if self._thread:
            self._thread.join(timeout)
        return self.run

    def _background(self, work: Work | Callable[[], Work], into: Run | None) -> None:
        ended = ""
        with self.messages.reporting():
            ended = self._follow(work() if callable(work) else work, into)
        self._status.say(ended)
        self._show_running(False)

    def _follow(self, work: Work, into: Run | None) -> str:
        options = replace(self._options, depth=self.depth.value or None)
        issues = read_known(self._known, vocabulary_of_work(work)) if self._known else []
        if into is not None:
            options, issues = into._table.scans[-1].options, into._table.issues
        self._scanner = scanner = Scanner(work, options, self._workers, self._client, issues)
        if self._cancelled.is_set():
            return "Cancelled."
        table = Table(Store(self.path.value.strip() or None, create=True) if into is None else into._table.store)
        scanner.begin(table.store)
        started, due = time.monotonic(), 0.0
        passes: dict[str | None, float] = {}

        def update(final: bool = False) -> None:
            nonlocal table, due
            now = time.monotonic()
            spent = now - passes.setdefault(scanner.depth, now)
            if not final and (now < due or not scanner.done):
                return
            computed = scanner.done - scanner.reused
            left = f", {spent / computed * (work.count - scanner.done):.0f} s left" if computed > 1 else ""
            self._progress.max, self._progress.value = work.count, scanner.done
            self._status.say(f"Depth {scanner.depth}: {scanner.done:,} of {work.count:,}{left}")
            table = table.refreshed()
            self.run = Run(table, work.code)
            self._on_results(self.run)
            due = now + max(_REDRAW_SECONDS, (time.monotonic() - now) / _REDRAW_SHARE)

        scanner.run(update, preview=True)
        update(final=True)
        if scanner.cancelled.is_set():
            return f"Cancelled; {len(table.outcomes):,} results are kept."
        return f"Done: {scanner.done:,} cases in {time.monotonic() - started:.1f} s."
