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
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import loky
from loky.process_executor import BrokenProcessPool

from trtlab.core.endings import InvalidCase, WorkerLost
from trtlab.core.environment import Environment
from trtlab.core.errors import OutOfDate, Stopped, UnavailableError, UsageError
from trtlab.core.facts import fact
from trtlab.core.scratch import scratch_folder
from trtlab.core.status import STAGES, UNTIMED_STAGES, Reason, Stage
from trtlab.core.verdict import Verdict
from trtlab.execution.workers import process as inside
from trtlab.execution.workers.watching import Watch

MAX_DEFAULT_WORKERS = 8
# loky itself replaces a worker whose memory has grown by 300 MB; this bounds leaks on the GPU.
RECYCLE_AFTER_RUNS = 5000

_POLL_SECONDS = 0.05
_START_SECONDS = 300
# Cases are the unit of parallelism; threads within one would only contend.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# The builder takes 64 MB for many a small network. glibc would map them anew each time, which triples such a build.
# So it would a model's large tensors, and in a second thread's own arena it does that whatever the threshold.
KEPT_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_ARENA_MAX": "1"}
# One model leaves about 300 MB in PyTorch's caches, and a new worker would take seconds to import it again.
_FRAMEWORK_GROWTH = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e9"}
_GROUP_TIMEOUT_SHARE = 0.1
_LARGE_REQUEST = 2**24  # bytes; these go through a file, as the pipe would copy them several times
_TOLD_TO_STOP = ("SIGTERM", "SIGHUP")

warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")


def default_workers() -> int:
    return min(loky.cpu_count(), MAX_DEFAULT_WORKERS)


def variables() -> dict[str, str]:
    """This process's environment, but for what pytest changes with each test."""
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


class _Unfit(Exception):
    """A worker was killed between cases or holds old code, which is no case's fault."""


class Worker:
    """One worker process, and the two files in which it tells how far it is and what it has printed."""

    def __init__(self, edition: str, driver: str, plugins: tuple[str, ...], framework: str, gpu_index: int) -> None:
        self.gpu_index = gpu_index
        self.variables = variables()
        self.alive = True
        self._calls = self.runs = 0
        self._folder = tempfile.TemporaryDirectory(prefix="worker-", dir=scratch_folder(), ignore_cleanup_errors=True)
        self._stage_file, self._log = Path(self._folder.name, "stage"), Path(self._folder.name, "stderr")
        self._stage_file.write_bytes(bytes(inside.TOLD_BYTES))
        self._log.touch()
        self._setup = inside.Setup(
            Path(self._folder.name), os.getpid(), edition, driver, plugins, framework.partition(" ")[0], gpu_index
        )
        growth = _FRAMEWORK_GROWTH if framework else {}
        self._executor = loky.ProcessPoolExecutor(max_workers=1, env=_ONE_THREAD | KEPT_HEAP | growth)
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
    def position(self) -> int:
        """The position of the task under way, in its batch."""
        return self._progress()[1]

    @property
    def stack(self) -> str:
        """Where Python stood, if the worker took a fatal signal."""
        return inside.stack_dump(self._log)

    def _progress(self) -> tuple[Stage, int, str]:
        told = self._stage_file.read_bytes()
        return STAGES[told[0]], told[1], told[2:].decode(errors="ignore").strip("\0 ")

    def call(
        self, function: Callable[[inside.WorkerServices, Any], Any], argument: Any, timeout: float, watch: Watch
    ) -> Any:
        """The timeout is for each case, and for each step that the function tells of.

        Raises WorkerLost, Stopped, CancelledError, or what the function does.
        """
        assert self.environment  # waits for the start, which is no part of the timeout
        request = self._request((self._setup, timeout, function, argument))
        try:
            future = self._executor.submit(inside.serve, request)
        except BrokenProcessPool:
            raise _Unfit from None
        self._wait_for(future, timeout, watch)
        try:
            return pickle.loads(future.result())
        except OutOfDate:
            raise _Unfit from None
        except BrokenProcessPool as error:
            raise self._death(error) from None
        except MemoryError:
            stage, _, words = self._progress()
            raise WorkerLost(
                Verdict(Reason.OUT_OF_MEMORY, stage, (fact("out_of_memory", doing=words or str(stage)),))
            ) from None
        finally:
            self._calls += 1
            if isinstance(request, Path):
                request.unlink()

    def _request(self, content: object) -> bytes | Path:
        """Pickled. Pickle hands over large bytes as they are, so a model gets to the file with no copy."""
        pieces: list[bytes] = []
        pickle.dump(content, SimpleNamespace(write=pieces.append), protocol=4)  # later ones hand over other buffers
        if sum(map(len, pieces)) <= _LARGE_REQUEST:
            return b"".join(pieces)
        with (path := self._stage_file.with_name("request")).open("wb") as file:
            file.writelines(pieces)
        return path

    def _wait_for(self, future: Any, timeout: float, watch: Watch) -> None:
        step, spent, began = (0, False, ""), 0.0, time.monotonic()
        while not wait([future], min(_POLL_SECONDS, timeout)).done:
            if watch.cancelled.is_set():
                raise CancelledError
            stage, position, words = self._progress()
            is_group, now = stage is Stage.SCREENING, time.monotonic()
            if (position, is_group, words) != step:
                step, spent = (position, is_group, words), 0.0
            elif stage not in UNTIMED_STAGES:
                spent += now - began
            began = now
            if words:
                watch.tell(str(stage) if stage in UNTIMED_STAGES else words)
            if spent > (max(timeout * _GROUP_TIMEOUT_SHARE, 1) if is_group else timeout):
                raise WorkerLost(
                    Verdict(Reason.TOO_SLOW, stage, (fact("too_slow", seconds=timeout, doing=words or str(stage)),))
                )

    def _death(self, error: Exception) -> Exception:
        """loky gives a worker's exit code only in its message, as in {SIGSEGV(-11)}."""
        stage, _, words = self._progress()
        code = re.search(r"\{((\w+)\(-?\d+\))\}", str(error))
        if code and code[2] in _TOLD_TO_STOP:
            return Stopped(f"a worker was told to stop with {code[2]}; what is done is kept, and the same call resumes")
        if stage is Stage.STARTING and self._calls:
            return _Unfit()
        doing, printed = words or str(stage), inside.last_words(self._log)
        how = (
            fact("killed" if code[2] == "SIGKILL" else "died", signal=code[1], doing=doing)
            if code
            else fact("vanished", doing=doing)
        )
        facts = (how, fact("last_words", text=printed)) if printed else (how,)
        return WorkerLost(Verdict(Reason.DIED, stage, facts, f"with {code[1]}" if code else ""))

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

    def use(self, action: Callable[[Worker], Any]) -> Any:
        """Lends `action` a worker, and another one if that turns out to be dead or out of date."""
        while True:
            with suppress(_Unfit), self._lease() as worker:
                return action(worker)

    @contextmanager
    def _lease(self) -> Iterator[Worker]:
        with self._lock:
            self._stop_outdated()
            worker = self._idle.pop(0) if self._idle else self._new()
            self._busy.append(worker)
        try:
            yield worker
        except (UsageError, InvalidCase):  # the worker itself is sound
            raise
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
