"""Where tasks run: in this machine's workers, or in those of a Dask cluster's machines."""

import math
import multiprocessing
import queue
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import Stopped, TrtlabError, UnavailableError
from trtlab.core.facts import fact
from trtlab.core.options import Options, check_count
from trtlab.core.scratch import scratch_folder
from trtlab.core.status import Reason, Stage
from trtlab.core.task import Answer, Answers, Task, first_outcome
from trtlab.core.verdict import Verdict
from trtlab.execution.judging import run_some
from trtlab.execution.workers import machine
from trtlab.execution.workers.batching import SCREENED_BATCH, Waiting, unanswered
from trtlab.execution.workers.pool import default_workers
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import self_contained
from trtlab.version import __version__

Arrivals = queue.SimpleQueue[tuple[Task, Answer | BaseException]]

_CLUSTER_SECONDS = 30
_LEAST_REMOTE_BATCH = 16


class Submit(Protocol):
    def __call__(self, tasks: Sequence[Task]) -> None:
        """Start some tasks. Each one's outcome, or the exception that ended it, will be put among the arrivals."""


class Backend(Protocol):
    slots: int
    environments: list[Environment]  # the least able first

    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Any:
        """A context manager that gives a `Submit`, and on exit leaves nothing running."""


def _deliver(tasks: Sequence[Task], answers: Answers, arrivals: Arrivals) -> None:
    for position, answer in answers.items():
        if answer is not None:
            arrivals.put((tasks[position], answer))


class Local:
    """Runs tasks in this machine's workers, each driven by a thread."""

    def __init__(self, options: Options, workers: int | None, count: int, framework: str) -> None:
        if workers is not None:
            check_count("workers", workers)
        self.slots = min(workers or default_workers(), max(count, 1))
        found = machine.environment(options.edition, options.driver, self.slots, framework)
        self.slots = min(workers or max(self.slots, found.gpu_count), max(count, 1))
        self.environments = [found]

    @contextmanager
    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Iterator[Submit]:
        waiting = Waiting(self.slots)

        def wake(count: int) -> None:
            with suppress(RuntimeError):  # the scan is over
                for _ in range(count):
                    threads.submit(work)

        def work() -> None:
            while not cancelled.is_set() and (batch := waiting.take()):
                tasks = [task for _, task in batch]
                try:
                    answers = run_some(tasks, Watch(cancelled=cancelled))
                except BaseException as error:
                    if not isinstance(error, CancelledError):
                        arrivals.put((tasks[0], error))
                    return
                wake(min(waiting.hand_back(batch, answers), self.slots - 1))
                _deliver(tasks, answers, arrivals)

        def submit(tasks: Sequence[Task]) -> None:
            waiting.add(replace(task, builds=Path(builds)) for task in tasks)
            wake(min(len(tasks), self.slots))

        with (
            tempfile.TemporaryDirectory(prefix="builds-", dir=scratch_folder(), ignore_cleanup_errors=True) as builds,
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


def _remote_tasks(tasks: list[Task], versions: str) -> Answers:
    """A worker may have joined since the scan checked the others."""
    task = tasks[0]
    found = _remote_environment(task.options.edition, task.options.driver)
    if _versions(found) != versions:
        raise UnavailableError(f"every worker needs {versions}, but one that joined later has {_versions(found)}")
    machine.settle(task.options, found, dict.fromkeys(machine.DEMANDS, ()))
    try:
        return run_some(tasks, Watch())
    except Stopped:  # as when this Dask worker is shut down; the tasks go to another
        return {}


def _remote_batches(tasks: Sequence[Task], slots: int) -> list[list[Task]]:
    screened = [task for task in tasks if task.screening]
    size = min(max(math.ceil(len(screened) / slots), _LEAST_REMOTE_BATCH), SCREENED_BATCH)
    batches = [screened[start : start + size] for start in range(0, len(screened), size)]
    return batches + [[task] for task in tasks if not task.screening]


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
        found = {repr(probed): probed for probed in self._client.gather(probes)}
        self.environments = sorted(found.values(), key=lambda probed: (DEPTHS.index(probed.deepest), repr(probed)))
        versions = set(map(_versions, self.environments))
        if len(versions) > 1 or self.environments[0].packages["trtlab"] != __version__:
            raise UnavailableError(
                f"every worker needs one TensorRT and trtlab {__version__}; found {sorted(versions)}"
            )

    @contextmanager
    def open(self, arrivals: Arrivals, cancelled: threading.Event) -> Iterator[Submit]:
        from distributed import KilledWorker

        running = set()

        def answers_of(tasks: list[Task], future: Any) -> Answers:
            try:
                answers: Answers = future.result()
                return answers
            except KilledWorker:
                verdict = Verdict(Reason.DIED, Stage.STARTING, (fact("dask_workers_died"),))
                return {0: first_outcome(tasks[0], self.environments[0], verdict)} if len(tasks) == 1 else {}

        def finish(tasks: list[Task], future: Any) -> None:
            try:
                answers = answers_of(tasks, future)
                _deliver(tasks, answers, arrivals)
                if not cancelled.is_set():
                    submit(list(unanswered(tasks, answers).values()))
            except BaseException as error:
                lost = (
                    error if isinstance(error, TrtlabError) else UnavailableError(f"the cluster lost a case: {error!r}")
                )
                if not cancelled.is_set():
                    arrivals.put((tasks[0], lost))
            running.discard(future)

        def submit(tasks: Sequence[Task]) -> None:
            for batch in _remote_batches(tasks, self.slots):
                sent = [replace(task, case=self_contained(task.case)) for task in batch]
                future = self._client.submit(_remote_tasks, sent, _versions(self.environments[0]), pure=False)
                running.add(future)
                future.add_done_callback(partial(finish, batch))

        try:
            yield submit
        finally:
            if self._client.status == "running":
                self._client.cancel(list(running))
            if self._owned:
                self._client.close()
