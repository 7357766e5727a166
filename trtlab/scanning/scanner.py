"""Driving a scan: tasks out to workers, results into the store."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from trtlab.errors import UsageError
from trtlab.scanning import machine
from trtlab.scanning.backends import Arrivals, Backend, Cluster, Local
from trtlab.scanning.keys import Keys
from trtlab.scanning.known import KnownIssue
from trtlab.scanning.options import Options
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.request import Work
from trtlab.scanning.store import Entry, Store
from trtlab.scanning.task import Task

# Results that arrive within this time share one transaction.
_COMMIT_SECONDS = 0.05
_QUEUED_PER_SLOT = 4


class Scanner:
    """One scan. Making it checks the machine; `run` may then be called on any thread."""

    def __init__(
        self,
        work: Work,
        options: Options,
        workers: int | None = None,
        client: Any = None,
        known: Sequence[KnownIssue] = (),
    ) -> None:
        self._work = work
        self._spec: dict[str, Any] = work.describe() | {"known": [asdict(each) for each in known]}
        self._backend: Backend = Local(options, workers, work.count) if client is None else Cluster(options, client)
        demands = {name: work.values(name) for name in machine.DEMANDS}
        self.options = [machine.settle(options, each, demands) for each in self._backend.environments][0]  # noqa: RUF015
        self._keys = Keys(self._backend.environments)
        self.cancelled = threading.Event()
        self.depth = self.options.depth  # of the pass under way
        self.done = self.reused = self.failed = 0

    def check_store(self, store: Store) -> None:
        """A run file holds one subject under one TensorRT, so that it can be compared with another."""
        for scan in store.scans():
            if scan.title != self._work.title:
                raise UsageError(f"{store.path} holds a scan of {scan.title}; choose another path")
        mine = self._backend.environments[0].title
        for theirs in {each.title for each in store.environments()} - {mine}:
            raise UsageError(
                f"{store.path} holds results of {theirs}, and this is {mine}; choose another path, then diff the two"
            )

    def run(self, store: Store, on_progress: Callable[[], None] = lambda: None, preview: bool = False) -> None:
        """Whatever ends it, the results that arrived are in the store.

        With `preview`, every case is first judged at depth convert, which is quick, and then replaced.
        """
        self.check_store(store)
        self._retire_stale(store)
        scan = store.begin_scan(self._work.title, self._spec | {"options": asdict(self.options)})
        depths = dict.fromkeys(["convert", self.options.depth] if preview else [self.options.depth])
        arrivals: Arrivals = queue.SimpleQueue()
        arrived: list[Entry] = []

        def commit() -> None:
            if arrived:
                store.add(scan, arrived)
                self.done += len(arrived)
                self.failed += sum(entry.outcome.failed for entry in arrived)
                arrived.clear()
            on_progress()

        try:
            with self._backend.open(arrivals, self.cancelled) as submit:
                try:
                    for depth in depths:
                        if not self.cancelled.is_set():
                            self.depth, self.done, self.reused, self.failed = depth, 0, 0, 0
                            self._pass(self._new_tasks(store, depth), submit, arrivals, arrived, commit)
                except BaseException:
                    self.cancelled.set()
                    raise
        finally:
            while not arrivals.empty():
                task, outcome = arrivals.get()
                arrived += [self._keys.entry(task, outcome)] if isinstance(outcome, Outcome) else []
            commit()
        if not self.cancelled.is_set():
            # Nodes of an earlier version of a model, or at other sizes, must not stand beside these.
            if self._spec.get("replaces"):
                store.keep_only({self._keys.of(task)[0] for task in self._work.tasks(self.options)})
            store.finish_scan(scan)

    def _pass(
        self,
        tasks: Iterator[Task],
        submit: Callable[[Task], None],
        arrivals: Arrivals,
        arrived: list[Entry],
        commit: Callable[[], None],
    ) -> None:
        pending, committed = 0, 0.0
        while not self.cancelled.is_set():
            following = next(tasks, None) if pending < _QUEUED_PER_SLOT * self._backend.slots else None
            if following:
                submit(following)
                pending += 1
            elif not pending:
                break
            with suppress(queue.Empty):
                task, outcome = arrivals.get(block=not following, timeout=_COMMIT_SECONDS)
                if isinstance(outcome, BaseException):
                    raise outcome
                arrived.append(self._keys.entry(task, outcome))
                pending -= 1
            if time.monotonic() - committed > _COMMIT_SECONDS:
                commit()
                committed = time.monotonic()
        commit()

    def _new_tasks(self, store: Store, depth: str | None) -> Iterator[Task]:
        known = store.fingerprints()
        for task in self._work.tasks(self.options):
            if known and self._keys.of(task)[1] in known:
                self.done += 1
                self.reused += 1
            else:
                yield (
                    task if depth == self.options.depth else replace(task, options=replace(self.options, depth=depth))
                )

    def _retire_stale(self, store: Store) -> None:
        """Results of a converter or op that has since been edited must not stand beside the new ones."""
        now = {name: origin["digest"] for name, origin in self._spec.get("converters", {}).items()}
        stale_converters, stale_scans = set(), set()
        for scan in store.scans():
            digests = {name: origin["digest"] for name, origin in scan.spec.get("converters", {}).items()}
            stale_converters |= {(scan.id, name) for name in digests if now.get(name, digests[name]) != digests[name]}
            if scan.spec.get("definition", {}).get("digest") != self._spec.get("definition", {}).get("digest"):
                stale_scans.add(scan.id)
        if stale_converters or stale_scans:
            outcomes = store.outcomes()[0]
            store.retire(
                [o.id for o in outcomes if o.scan in stale_scans or (o.scan, o.config["converter"]) in stale_converters]
            )
