"""Driving a scan: tasks out to workers, results into the store."""

import itertools
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from trtlab.core.case import Kind
from trtlab.core.environment import DEPTHS
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Reach
from trtlab.core.task import Answer, Task, Unchanged
from trtlab.execution.scans.earlier import EarlierResults, as_deep_as, check_belongs, may_be_unchanged, seen_from
from trtlab.execution.scans.keys import Keys
from trtlab.execution.scans.work import ModelCases, Work
from trtlab.execution.screening.choosing import Screen, check_screen, gather
from trtlab.execution.user_code import framework_of
from trtlab.execution.workers import machine
from trtlab.execution.workers.backends import Arrivals, Backend, Cluster, Local, Submit
from trtlab.execution.workers.batching import SCREENED_BATCH
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import tools_title
from trtlab.store.known import KnownIssue
from trtlab.store.rows import Entry
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan

# Results that arrive within this time share one transaction.
_COMMIT_SECONDS = 0.05
_QUEUED_PER_SLOT = 16

Receive = Callable[[Task, Answer], None]


def _is_deeper(first: Outcome, second: Outcome) -> bool:
    return DEPTHS.index(first.depth) > DEPTHS.index(second.depth)


class Scanner:
    """One scan. Making it checks the machine; `begin` and `run` may then be called on any thread."""

    def __init__(
        self,
        work: Work,
        options: Options,
        workers: int | None = None,
        client: Any = None,
        screen: bool = False,
        watch: Watch | None = None,
    ) -> None:
        check_screen(screen, options)
        self._work, scope = work, work.scope
        first_op = next(iter(scope.grids or (scope.user_ops if scope.kind is Kind.NODE else ())), scope.title)
        framework = framework_of(scope.user_ops.get(first_op))
        whole = work.whole if isinstance(work, ModelCases) else None
        if workers is None and isinstance(work, ModelCases) and work.is_large:
            workers = 1
        self._backend: Backend = (
            Local(options, workers, work.count, framework) if client is None else Cluster(options, client)
        )
        environments = self._backend.environments
        demands = {name: [whole.case.config[name]] if whole else work.values(name) for name in machine.DEMANDS}
        if screen and options.depth is None and environments[0].deepest == "run":
            options = replace(options, depth="build")
        self.options = machine.settle(options, environments[0], demands)
        for environment in environments[1:]:
            machine.settle(options, environment, demands)
        self.tensorrt = tools_title(environments[0], first_op)
        self._scan = Scan(scope, self.options, self.tensorrt)
        self._keys = Keys(environments, whole is not None, not isinstance(work, ModelCases) or work.keeps_data)
        self._deepest = environments[0].deepest
        self._doubtful: list[Task] = []  # earlier cases that only judging them in full can settle
        self._arrivals: Arrivals = queue.SimpleQueue()
        self._uncommitted: list[Entry] = []
        self._reaches: dict[int, Reach] = {}  # not yet committed, of earlier results that stand
        self._receive: Receive = self._receive_result
        self._watch = watch or Watch()
        self.cancelled = self._watch.cancelled
        self._screen, self._ends_screened = Screen(), screen and self.options.depth == "build"
        self._settled: dict[bytes, bool] = {}  # whether it failed, for each case that a preview has judged in full
        self.depth, self.is_screening, self.is_previewing = self.options.depth, False, False  # of the pass under way
        self.done = self.reused = self.failed = 0
        self.pass_started = time.monotonic()

    def begin(self, store: Store, issues: Sequence[KnownIssue] = ()) -> None:
        """Claim the file. Raises UsageError if it holds something else."""
        self._store, self._earlier = store, EarlierResults(store, self._work, self._keys)
        self._earlier.check_model()
        scope = replace(self._scan.scope, model_file=seen_from(store.path, self._scan.scope.model_file))
        scan = replace(self._scan, scope=scope, issues=tuple(issues))
        self._scan = replace(scan, id=store.begin_scan(scan, partial(check_belongs, store.path, scan)))
        self._earlier.scan = self._scan.id

    def run(self, on_progress: Callable[[], None] = lambda: None, preview: bool = False) -> None:
        """Whatever ends it, the results that arrived are in the store.

        With `preview`, the cases that the file lacks are first judged at depth convert, then screened.
        """
        self._on_progress = on_progress
        try:
            with self._backend.open(self._arrivals, self.cancelled) as submit:
                try:
                    self._judge_cases(submit, preview)
                    if not self.cancelled.is_set():
                        self._earlier.retire_replaced()
                        self._pass(self._earlier.rechecks(self.options, self._deepest), submit, self._receive_recheck)
                        self._pass(iter(self._doubtful), submit, self._receive_recheck)
                except BaseException:
                    self.cancelled.set()
                    raise
        finally:
            while not self._arrivals.empty():
                task, answer = self._arrivals.get()
                if not isinstance(answer, BaseException):
                    self._receive(task, answer)
            self._commit()
        if not self.cancelled.is_set():
            self._earlier.retire_outgrown()
            self._store.finish_scan(self._scan.id)

    def _judge_cases(self, submit: Submit, preview: bool) -> None:
        passes = self._passes(preview)
        for depth, screens in passes:
            if not self.cancelled.is_set():
                self.depth, self.is_screening = depth, screens
                self.is_previewing = (depth, screens) != passes[-1]
                self.done, self.reused, self.failed, self.pass_started = 0, 0, 0, time.monotonic()
                self._pass(self._new_tasks(), submit, self._receive_result)

    def _passes(self, preview: bool) -> list[tuple[str | None, bool]]:
        """The depth of each, and whether it screens."""
        previews: list[tuple[str | None, bool]] = [("convert", False)] if preview else []
        if preview and self.options.depth == "build":
            previews.append(("build", True))
        return list(dict.fromkeys([*previews, (self.options.depth, self._ends_screened)]))

    def _new_tasks(self) -> Iterator[Task]:
        for case in self._work.cases():
            task = self._work.code.task(case, self.options)
            task = self._earlier.resumed(task, self._deepest, self._ends_screened)
            if self._settled and (identity := self._keys.identity(case)) in self._settled:
                self.done += 1
                self.failed += self._settled[identity]
            elif (task.earlier and not task.runs_users_code) or (self.is_previewing and not self._previews(task)):
                self._receive_result(task, Unchanged())
            else:
                task = replace(task, options=replace(self.options, depth=self.depth)) if self.is_previewing else task
                yield self._screen.marked(task) if self.is_screening else task

    def _previews(self, task: Task) -> bool:
        """What the file holds is preview enough, but for a result that users' code may have changed."""
        if self.is_screening and not self._screen.takes(task):
            return False
        return bool(task.earlier) or not self._earlier.holds(task.case, self.depth or "convert")

    def _pass(self, tasks: Iterator[Task], submit: Submit, receive: Receive) -> None:
        self._receive = receive
        pending, committed, slots = 0, 0.0, self._backend.slots
        enough = slots * (2 * SCREENED_BATCH if self.is_screening else _QUEUED_PER_SLOT)
        while not self.cancelled.is_set():
            following: list[Task] = []
            if pending < enough:
                following = gather(tasks, slots) if self.is_screening else list(itertools.islice(tasks, 1))
            if following:
                submit(following)
                pending += len(following)
            elif not pending:
                break
            for task, answer in self._arrived(wait=not following):
                if isinstance(answer, BaseException):
                    raise answer
                receive(task, answer)
                pending -= 1
            if time.monotonic() - committed > _COMMIT_SECONDS:
                self._commit()
                committed = time.monotonic()
        self._commit()

    def _arrived(self, wait: bool) -> Iterator[tuple[Task, Answer | BaseException]]:
        with suppress(queue.Empty):
            for _ in range(max(self._arrivals.qsize(), 1)):
                yield self._arrivals.get(block=wait, timeout=_COMMIT_SECONDS)

    def _receive_result(self, task: Task, answer: Answer) -> None:
        self.done += 1
        if isinstance(answer, Unchanged):
            self.reused += 1
            self._keep_reach(task, answer)
        elif task.earlier and _is_deeper(task.earlier, answer) and may_be_unchanged(task.earlier, answer):
            if not self.is_previewing:
                self._doubt(task, task.earlier)
        else:
            self.failed += answer.failed
            self._uncommitted.append(entry := self._keys.entry(task, answer))
            if self.is_previewing and self.is_screening and not answer.is_screened:
                self._settled[entry.identity] = answer.failed

    def _receive_recheck(self, task: Task, answer: Answer) -> None:
        if isinstance(answer, Unchanged):
            self._keep_reach(task, answer)
            return
        if task.earlier is None or task.earlier.row in self._earlier.noted:
            self._uncommitted.append(self._keys.entry(task, answer))
        elif may_be_unchanged(task.earlier, answer):
            self._doubt(task, task.earlier)
        elif not (answer.is_lost and task.earlier.is_lost):
            self._store.retire([task.earlier.row], self._scan.id)

    def _keep_reach(self, task: Task, answer: Unchanged) -> None:
        if task.earlier and answer.reach:
            self._reaches[task.earlier.row] = answer.reach

    def _doubt(self, task: Task, earlier: Outcome) -> None:
        self._doubtful.append(replace(task, options=as_deep_as(earlier, self.options, self._deepest), earlier=None))

    def _commit(self) -> None:
        if self._uncommitted or self._reaches:
            self._store.add(self._scan.id, self._uncommitted, self._reaches)
            self._reaches.clear()
            self._uncommitted.clear()
        self._on_progress()
