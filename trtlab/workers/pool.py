"""Warm worker processes, as the parent sees them.

Each worker is a loky executor of one process. A shared executor would fail every pending case when one
crashes, and could not stop a single hang. loky starts workers without importing `__main__`.
"""

import itertools
import os
import pickle
import re
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky
from loky.process_executor import BrokenProcessPool

from trtlab.core.environment import Environment
from trtlab.core.errors import UnavailableError, WorkerLost
from trtlab.core.outcome import Outcome
from trtlab.core.status import STAGES, UNTIMED_STAGES, Reason, Stage
from trtlab.core.task import Answer, Answers, Task, first_outcome
from trtlab.core.verdict import Verdict
from trtlab.workers import worker as inside
from trtlab.workers.modules import OutOfDate

MAX_DEFAULT_WORKERS = 8
# loky itself replaces a worker whose memory has grown by 300 MB; this bounds leaks on the GPU.
RECYCLE_AFTER_RUNS = 5000

_POLL_SECONDS = 0.05
_START_SECONDS = 300
# Cases are the unit of parallelism; threads within one would only contend.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# The builder takes 64 MB for many a small network. glibc would map them anew each time, which triples such a build.
KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_GROUP_TIMEOUT_SHARE = 0.1
# Up to its build, a screened case goes through just what an ordinary one does.
_AS_ALONE = (Stage.PREPARING, Stage.REFERENCE, Stage.CONVERTING, Stage.BUILDING)

warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")


def default_workers() -> int:
    return min(loky.cpu_count(), MAX_DEFAULT_WORKERS)


def variables() -> dict[str, str]:
    """This process's environment, but for what pytest changes with each test."""
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


# The scans and ops that have lost a worker while screening. Each further loss would take a batch with it.
_not_screened: set[tuple[str, str]] = set()


class _Unfit(Exception):
    """A worker was killed between cases or holds old code, which is no case's fault."""


class Worker:
    def __init__(self, edition: str, driver: str, plugins: tuple[str, ...], framework: str, gpu_index: int) -> None:
        self.gpu_index = gpu_index
        self.variables = variables()
        self.alive = True
        self._cases = self._runs = 0
        self._folder = tempfile.TemporaryDirectory(prefix="trtlab-worker-", ignore_cleanup_errors=True)
        self._stage_file, self._log = Path(self._folder.name, "stage"), Path(self._folder.name, "stderr")
        self._stage_file.write_bytes(bytes(inside.TOLD_BYTES))
        self._log.touch()
        self._setup = inside.Setup(
            Path(self._folder.name), os.getpid(), edition, driver, plugins, bool(framework), gpu_index
        )
        self._executor = loky.ProcessPoolExecutor(max_workers=1, env=_ONE_THREAD | KEPT_HEAP)
        self._started = self._executor.submit(inside.environment, self._setup)

    @property
    def environment(self) -> Environment:
        """Waits for the worker to start. Raises UnavailableError."""
        try:
            return self._started.result(_START_SECONDS)
        except (BrokenProcessPool, TimeoutError) as error:
            reason = inside.last_words(self._log) or type(error).__name__
            raise UnavailableError(f"a worker could not load TensorRT: {reason}") from error

    @property
    def _told(self) -> bytes:
        return self._stage_file.read_bytes()

    @property
    def _stage(self) -> Stage:
        return STAGES[self._told[0]]

    @property
    def _position(self) -> int:
        """Of the task under way, in its batch."""
        return self._told[1]

    def run(self, tasks: Sequence[Task], cancelled: threading.Event) -> Answers:
        """Answers for some of the tasks, by position. Raises CancelledError once `cancelled` is set."""
        environment, timeout = self.environment, tasks[0].options.timeout
        step, spent = (0, False), 0.0
        try:
            future = self._executor.submit(inside.serve, pickle.dumps((self._setup, tasks)))
        except BrokenProcessPool:
            raise _Unfit from None
        while True:
            began = time.monotonic()
            if wait([future], min(_POLL_SECONDS, timeout)).done:
                break
            if cancelled.is_set():
                raise CancelledError
            stage, position = self._stage, self._position
            is_group = stage is Stage.SCREENING
            if (position, is_group) != step:  # each case of a batch has the whole timeout
                step, spent = (position, is_group), 0.0
            elif stage not in UNTIMED_STAGES:
                spent += time.monotonic() - began
            if spent > (max(timeout * _GROUP_TIMEOUT_SHARE, 1) if is_group else timeout):
                return self._lost(
                    tasks, Verdict(Reason.TOO_SLOW, stage, f"no result after {timeout:g} s, while {stage}")
                )
        try:
            answers: Answers = pickle.loads(future.result())
        except OutOfDate:
            raise _Unfit from None
        except BrokenProcessPool as error:
            if self._stage is Stage.STARTING and self._cases:
                raise _Unfit from None
            return self._lost(tasks, self._death(error))
        self._cases += len(answers)
        self._runs += len(answers) if tasks[0].options.depth == "run" else 0
        if any(map(inside.spoils_the_worker, answers.values())) or self._runs >= RECYCLE_AFTER_RUNS:
            self.stop()
        # One object serves all of a worker's results.
        return {
            position: replace(answer, environment=environment) if isinstance(answer, Outcome) else answer
            for position, answer in answers.items()
        }

    def do_errand(
        self, function: Any, order: Any, timeout: float, tell: Callable[[str], None], cancelled: threading.Event
    ) -> Any:
        """The timeout is for each step that the errand tells of. Raises WorkerLost or CancelledError."""
        try:
            future = self._executor.submit(inside.do_errand, self._setup, function, order, timeout)
        except BrokenProcessPool:
            raise _Unfit from None
        words, since = "", time.monotonic()
        while not wait([future], _POLL_SECONDS).done:
            if cancelled.is_set():
                raise CancelledError
            if self._stage in UNTIMED_STAGES or self._words != words:
                words, since = self._words, time.monotonic()
            tell(str(self._stage) if self._stage in UNTIMED_STAGES else words)
            if time.monotonic() - since > timeout:
                raise WorkerLost(f"no result after {timeout:g} s, while {words}", Reason.TOO_SLOW)
        try:
            return future.result()
        except BrokenProcessPool as error:
            if self._stage is Stage.STARTING and self._cases:
                raise _Unfit from None
            raise WorkerLost(self._death(error, self._words).message, Reason.DIED) from None
        except MemoryError:
            raise WorkerLost(f"the worker ran out of memory while {self._words}", Reason.OUT_OF_MEMORY) from None
        finally:
            self._cases += 1

    @property
    def _words(self) -> str:
        return self._told[2:].decode(errors="ignore").strip("\0 ")

    def _death(self, error: Exception, doing: str = "") -> Verdict:
        code = re.search(r"\{(\w+\(-?\d+\))\}", str(error))
        how = f" with {code[1]}" if code else ""
        hint = " (as when memory runs out)" if "SIGKILL" in how else ""
        message, words = f"the worker died{how}{hint} while {doing or self._stage}", inside.last_words(self._log)
        return Verdict(Reason.DIED, self._stage, f"{message}: {words}" if words else message, how.strip())

    def _lost(self, tasks: Sequence[Task], verdict: Verdict) -> Answers:
        """Blames the task that was under way. The others of its batch are simply not answered."""
        position = min(self._position, len(tasks) - 1)
        if tasks[position].screening:
            _not_screened.add((tasks[position].screening, tasks[position].case.op))
            if verdict.stage not in _AS_ALONE:  # whoever is to blame will show alone
                self.stop()
                return {}
        outcome = first_outcome(tasks[position], self.environment, verdict)
        if stack := inside.stack_dump(self._log):
            outcome = replace(outcome, evidence={"traceback": stack})
        self.stop()
        return {position: outcome}

    def stop(self) -> None:
        self.alive = False
        self._executor.shutdown(wait=True, kill_workers=True)
        self._folder.cleanup()


class Pool:
    """The workers of one edition, driver, set of plugins and framework. It grows to as many as are in use at once."""

    def __init__(self, edition: str, driver: str, plugins: tuple[str, ...], framework: str) -> None:
        self._kind, self.framework = (edition, driver, plugins, framework), framework
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []

    def _new(self) -> Worker:
        # The lowest free number, so that workers spread evenly over the GPUs.
        taken = {worker.gpu_index for worker in self._idle + self._busy}
        return Worker(*self._kind, next(index for index in itertools.count() if index not in taken))

    def _stop_outdated(self) -> None:
        """A module or library may read a variable only once, so a change takes a new process."""
        now = variables()
        for worker in [idle for idle in self._idle if idle.variables != now]:
            self._idle.remove(worker)
            worker.stop()

    def stop_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()

    def warm(self, count: int) -> None:
        """Start workers side by side, without waiting for them."""
        with self._lock:
            self._stop_outdated()
            while len(self._idle) + len(self._busy) < count:
                self._idle.append(self._new())

    @contextmanager
    def lease(self) -> Iterator[Worker]:
        with self._lock:
            self._stop_outdated()
            worker = self._idle.pop(0) if self._idle else self._new()
            self._busy.append(worker)
        try:
            yield worker
        except BaseException:
            worker.stop()
            raise
        finally:
            with self._lock:
                self._busy.remove(worker)
                self._idle += [worker] if worker.alive else []


_pools: dict[object, Pool] = {}


def pool_for(edition: str, driver: str, plugins: tuple[str, ...] = (), framework: str = "") -> Pool:
    key = (edition, driver, plugins, framework)
    if framework and key not in _pools:  # Torch-TensorRT may have been edited, and such workers are large
        for pool in [pool for pool in _pools.values() if pool.framework not in ("", framework)]:
            pool.stop_idle()
    return _pools.setdefault(key, Pool(*key))


def run_some(tasks: Sequence[Task], cancelled: threading.Event) -> Answers:
    """Answers for at least one of the tasks of a scan, by position."""
    options = tasks[0].options
    assert options.edition and options.driver
    pool = pool_for(options.edition, options.driver, options.libraries, tasks[0].framework)
    while True:
        with suppress(_Unfit), pool.lease() as worker:
            if answers := worker.run(_still_screened(tasks) if tasks[0].screening else tasks, cancelled):
                return answers


def _still_screened(tasks: Sequence[Task]) -> list[Task]:
    """The first tasks that may be, or else the very first as an ordinary one."""
    screened = itertools.takewhile(lambda task: (task.screening, task.case.op) not in _not_screened, tasks)
    return list(screened) or [replace(tasks[0], screening="")]


def run_errand(kind: tuple[str, str, tuple[str, ...]], *arguments: Any) -> Any:
    """`kind` has the edition, driver and plugins. The arguments are those of `Worker.do_errand`."""
    while True:
        with suppress(_Unfit), pool_for(*kind).lease() as worker:
            return worker.do_errand(*arguments)


def run_task(task: Task) -> Answer:
    answer = run_some([task], threading.Event())[0]
    assert answer  # only a screened task is sent back
    return answer
