"""Driving a scan: tasks out to workers, results into the store."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict

from trtlab.errors import UsageError
from trtlab.scanning import machine
from trtlab.scanning.keys import Keys
from trtlab.scanning.options import Options, check_count
from trtlab.scanning.pool import default_workers, run_task
from trtlab.scanning.request import Work
from trtlab.scanning.result import Outcome
from trtlab.scanning.store import Entry, Store
from trtlab.scanning.task import Task

# Results that arrive within this time share one transaction.
_COMMIT_SECONDS = 0.05


class Scanner:
    """One scan. Making it checks the machine; `run` may then be called on any thread."""

    def __init__(self, work: Work, options: Options, workers: int | None = None) -> None:
        if workers is not None:
            check_count("workers", workers)
        self._work = work
        self._workers = min(workers or default_workers(), max(work.count, 1))
        self._spec = work.describe()
        self.environment = machine.environment(options.edition, options.driver, self._workers)
        self.options = machine.settle(options, self.environment, work.archs)
        self.cancelled = threading.Event()
        self.done = self.reused = self.failed = 0
        self._keys = Keys(self.options, self.environment)
        self._arrived: list[Entry] = []

    def check_store(self, store: Store) -> None:
        """A run file holds one subject under one TensorRT, so that it can be compared with another."""
        for scan in store.scans():
            if scan.title != self._work.title:
                raise UsageError(f"{store.path} holds a scan of {scan.title}; choose another path")
        for environment in store.environments():
            if environment.title != self.environment.title:
                raise UsageError(
                    f"{store.path} holds results of {environment.title}, and this is {self.environment.title}; "
                    "choose another path, then diff the two"
                )

    def run(self, store: Store, on_progress: Callable[[], None] = lambda: None) -> None:
        """Whatever ends it, the results that arrived are in the store."""
        self.check_store(store)
        self._retire_stale(store)
        scan = store.begin_scan(self._work.title, self._spec | {"options": asdict(self.options)})
        pending: dict[Future[Outcome], tuple[Task, tuple[bytes, bytes]]] = {}
        tasks, committed = self._new_tasks(store), 0.0

        def collect(timeout: float) -> None:
            for future in wait(pending, timeout, FIRST_COMPLETED).done:
                task, keys = pending.pop(future)
                with suppress(CancelledError):
                    self._arrived.append(self._keys.entry(task, keys, future.result()))

        with ThreadPoolExecutor(self._workers, "trtlab-scan") as threads:
            try:
                while not self.cancelled.is_set():
                    if len(pending) < 2 * self._workers and (item := next(tasks, None)):
                        pending[threads.submit(run_task, item[0], self.cancelled)] = item
                        collect(0)
                    elif pending:
                        collect(_COMMIT_SECONDS)
                    else:
                        break
                    if time.monotonic() - committed > _COMMIT_SECONDS:
                        self._commit(store, scan, on_progress)
                        committed = time.monotonic()
            except BaseException:
                self.cancelled.set()
                raise
            finally:
                threads.shutdown(cancel_futures=True)
                pending = {future: item for future, item in pending.items() if not future.cancelled()}
                collect(0)
                self._commit(store, scan, on_progress)
        if not self.cancelled.is_set():
            store.finish_scan(scan)

    def _new_tasks(self, store: Store) -> Iterator[tuple[Task, tuple[bytes, bytes]]]:
        known = store.fingerprints()
        for task in self._work.tasks(self.options):
            keys = self._keys.of(task)
            if keys[1] in known:
                self.done += 1
                self.reused += 1
            else:
                yield task, keys

    def _retire_stale(self, store: Store) -> None:
        """Results of a converter that has since been edited must not stand beside the new ones."""
        now = {name: origin["digest"] for name, origin in self._spec.get("converters", {}).items()}
        stale = {
            (scan.id, name)
            for scan in store.scans()
            for name, origin in scan.spec.get("converters", {}).items()
            if now.get(name, origin["digest"]) != origin["digest"]
        }
        if stale:
            store.retire([each.id for each in store.outcomes()[0] if (each.scan, each.config["converter"]) in stale])

    def _commit(self, store: Store, scan: int, on_progress: Callable[[], None]) -> None:
        if self._arrived:
            store.add(scan, self._arrived)
            self.done += len(self._arrived)
            self.failed += sum(entry.outcome.failed for entry in self._arrived)
            self._arrived = []
        on_progress()
