"""Where tasks run: in this machine's workers, or in those of a Dask cluster's machines."""

import multiprocessing
import queue
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import TrtlabError, UnavailableError
from trtlab.core.options import Options, check_count
from trtlab.core.status import Reason, Stage
from trtlab.core.task import Answer, Task, first_outcome
from trtlab.core.verdict import Verdict
from trtlab.version import __version__
from trtlab.workers import machine
from trtlab.workers.pool import default_workers, run_some, run_task

Arrivals = queue.SimpleQueue[tuple[Task, Answer | BaseException]]

_CLUSTER_SECONDS = 30
_MAX_BATCH = 8


class Submit(Protocol):
    def __call__(self, task: Task) -> None:
        """Start a task. Its outcome, or the exception that ended it, will be put among the arrivals."""


class Backend(Protocol):
    slots: int
    environments: list[Environment]  # the least able first

    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Any:
        """A context manager that gives a `Submit`, and on exit leaves nothing running."""


def _is_quick(task: Task) -> bool:
    return task.options.depth == "convert" and not task.framework


class Local:
    def __init__(self, options: Options, workers: int | None, count: int, framework: str) -> None:
        if workers is not None:
            check_count("workers", workers)
        self.slots = min(workers or default_workers(), max(count, 1))
        found = machine.environment(options.edition, options.driver, self.slots, framework)
        self.slots = min(workers or max(self.slots, found.gpu_count), max(count, 1))
        self.environments = [found]

    @contextmanager
    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Iterator[Submit]:
        waiting: deque[Task] = deque()
        lock = threading.Lock()

        def take() -> list[Task]:
            """Converting takes less time than a call to a worker, so such tasks go in batches."""
            with lock:
                share = min(_MAX_BATCH, len(waiting) // self.slots + 1)
                tasks = [waiting.popleft()] if waiting else []
                while waiting and len(tasks) < share and _is_quick(tasks[0]) and _is_quick(waiting[0]):
                    tasks.append(waiting.popleft())
                return tasks

        def work() -> None:
            while not cancelled.is_set() and (tasks := take()):
                try:
                    answers = run_some(tasks, cancelled)
                except BaseException as error:
                    if not isinstance(error, CancelledError):
                        arrivals.put((tasks[0], error))
                    return
                with lock:
                    waiting.extendleft(
                        reversed([task for position, task in enumerate(tasks) if position not in answers])
                    )
                for position, answer in answers.items():
                    arrivals.put((tasks[position], answer))

        def submit(task: Task) -> None:
            with lock:
                waiting.append(replace(task, builds=Path(builds)))
            threads.submit(work)

        with (
            tempfile.TemporaryDirectory(prefix="trtlab-builds-", ignore_cleanup_errors=True) as builds,
            ThreadPoolExecutor(self.slots, "trtlab-scan") as threads,
        ):
            yield submit


def _allow_children() -> None:
    # Dask's workers are daemons by default, and a daemon may start no process. Ours end with their parent.
    multiprocessing.current_process().daemon = False


def _remote_environment(edition: str | None, driver: str | None) -> Environment:
    _allow_children()
    return machine.environment(edition, driver)


def _versions(environment: Environment) -> str:
    torch = "".join(f", {name} {version}" for name, version in environment.packages.items() if name == "torch-tensorrt")
    return f"{environment.title} with trtlab {environment.packages['trtlab']}{torch}"


def _remote_task(task: Task, versions: str) -> Answer:
    """A worker may have joined since the scan checked the others."""
    found = _remote_environment(task.options.edition, task.options.driver)
    if _versions(found) != versions:
        raise UnavailableError(f"every worker needs {versions}, but one that joined later has {_versions(found)}")
    machine.settle(task.options, found, dict.fromkeys(machine.DEMANDS, ()))
    return run_task(task)


class Cluster:
    """Each Dask task runs its case in a trtlab worker of that machine, so crashes and hangs stay one case's."""

    def __init__(self, options: Options, client: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise UnavailableError('a cluster needs Dask: run pip install ".[dask]" in a trtlab checkout') from None
        try:
            self._owned = isinstance(client, str)
            self._client = distributed.Client(client, timeout=10, set_as_default=False) if self._owned else client
            self._client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
        except (OSError, TimeoutError, ValueError) as error:
            raise UnavailableError(f"no Dask worker answers at {client}: {error}") from error
        threads = self._client.nthreads()
        probes = [
            self._client.submit(_remote_environment, options.edition, options.driver, workers=[address], pure=False)
            for address in threads
        ]
        self.slots = 2 * sum(threads.values())  # twice, to hide the network's delay
        found = {repr(each): each for each in self._client.gather(probes)}
        self.environments = sorted(found.values(), key=lambda each: (DEPTHS.index(each.deepest), repr(each)))
        versions = set(map(_versions, self.environments))
        if len(versions) > 1 or self.environments[0].packages["trtlab"] != __version__:
            raise UnavailableError(
                f"every worker needs one TensorRT and trtlab {__version__}; found {sorted(versions)}"
            )

    @contextmanager
    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Iterator[Submit]:
        from distributed import KilledWorker

        running = set()

        def finish(task: Task, future: Any) -> None:
            try:
                arrivals.put((task, future.result()))
            except KilledWorker:
                verdict = Verdict(Reason.DIED, Stage.STARTING, "every Dask worker that took this case died")
                arrivals.put((task, first_outcome(task, self.environments[0], verdict)))
            except BaseException as error:
                lost = (
                    error if isinstance(error, TrtlabError) else UnavailableError(f"the cluster lost a case: {error!r}")
                )
                if not cancelled.is_set():
                    arrivals.put((task, lost))
            running.discard(future)

        def submit(task: Task) -> None:
            future = self._client.submit(_remote_task, task, _versions(self.environments[0]), pure=False)
            running.add(future)
            future.add_done_callback(lambda done: finish(task, done))

        try:
            yield submit
        finally:
            if self._client.status == "running":
                self._client.cancel(list(running))
            if self._owned:
                self._client.close()
