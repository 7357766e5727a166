"""The inside of a worker process: the only place where TensorRT and CUDA are loaded."""

import gc
import mmap
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from trtlab.core.environment import Environment
from trtlab.core.outcome import Outcome
from trtlab.core.status import STAGES, Stage, Status
from trtlab.core.task import Answer, Answers, Task
from trtlab.frontends.torch.front_end import load as load_torch
from trtlab.frontends.torch.install import versions as torch_versions
from trtlab.models.errand import Errand
from trtlab.screening.batch import Batch
from trtlab.stages import Defer, Steps, answer_of, case_steps
from trtlab.trt.bench import Bench
from trtlab.trt.driver import open_driver
from trtlab.trt.edition import load
from trtlab.trt.probe import probe
from trtlab.workers.shipping import imports
from trtlab.workers.watchdog import Watchdog

_BATCH_SECONDS = 0.03
TOLD_BYTES = 256  # a stage, a place in a batch, then an errand's words

_watchdog = Watchdog()


@dataclass(frozen=True)
class Setup:
    """Comes with every call, since loky may have replaced the process since the last."""

    folder: Path
    parent: int
    edition: str
    driver: str
    plugins: tuple[str, ...]
    has_torch: bool
    gpu_index: int


@cache
def _attach(setup: Setup) -> mmap.mmap:
    """Returns the bytes in which the worker tells its stage and its place in a batch. They outlive a crash."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_follow, args=(setup.parent,), daemon=True).start()
    # The parent's stdout may be carrying JSON, so what users' code and plugins print goes to its stderr.
    # The builder prints warnings there too, which name no case.
    sys.stdout = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    os.dup2(2 if setup.plugins else os.open(os.devnull, os.O_WRONLY), 1)
    # Some builder failures print past the logger, and the parent wants last words after a crash.
    os.dup2(os.open(setup.folder / "stderr", os.O_WRONLY | os.O_APPEND), 2)
    with (setup.folder / "stage").open("r+b") as file:
        return mmap.mmap(file.fileno(), TOLD_BYTES)


@cache
def environment(setup: Setup) -> Environment:
    _attach(setup)
    found = probe(setup.edition, setup.driver, setup.gpu_index)
    found = replace(found, packages=found.packages | torch_versions())
    load(setup.edition).load_plugins(setup.plugins)
    load(setup.edition).printed = partial(_take_printed, setup.folder / "stderr")
    if setup.has_torch:  # now, or loky would take its size for a leak and replace the worker
        load_torch()
    gc.freeze()  # what is loaded by now stays, so no collection need walk it again
    return found


def _follow(parent: int) -> None:
    """Leave no worker behind when the parent is killed."""
    process = psutil.Process(parent)
    while os.getppid() == parent if os.name == "posix" else process.is_running():
        time.sleep(0.2)
    os._exit(1)


def serve(request: bytes) -> bytes:
    """Answers for the first tasks of a batch, by position: one at least, and more while they are quick.

    Both ways go through plain pickle, which is quicker than the cloudpickle that loky would use.
    """
    setup, tasks = pickle.loads(request)
    try:
        return pickle.dumps(_screen(setup, tasks) if tasks[0].screening else _judge_in_turn(setup, tasks))
    finally:
        _watchdog.rest()


def _judge_in_turn(setup: Setup, tasks: Sequence[Task]) -> Answers:
    answers: Answers = {}
    deadline = time.monotonic() + _BATCH_SECONDS
    for position in range(len(tasks)):
        with _attending(setup, tasks, position):
            answers[position] = answer_of(_steps(setup, tasks, position))
        if time.monotonic() > deadline or spoils_the_worker(answers[position]):
            break
    return answers


def _screen(setup: Setup, tasks: Sequence[Task]) -> Answers:
    def announce(position: int) -> None:
        _attach(setup)[1] = position
        _report(setup, tasks[position], Stage.SCREENING)

    environment(setup)
    try:
        announce(0)
        steps, attending = partial(_steps, setup, tasks), partial(_attending, setup, tasks)
        batch = Batch(tasks, load(setup.edition), steps, attending, announce)
        for answer in batch.judge():
            if spoils_the_worker(answer):
                break
        return batch.finish()
    finally:
        _report(setup, tasks[0], Stage.STARTING)


def spoils_the_worker(answer: Answer | None) -> bool:
    """A CUDA error, or running out of memory, can do so for good."""
    return isinstance(answer, Outcome) and answer.status in (Status.RUN_FAILED, Status.CRASHED)


def _report(setup: Setup, task: Task, stage: Stage) -> None:
    _attach(setup)[0] = STAGES.index(stage)
    if stage is Stage.WAITING:
        _watchdog.rest()
    elif stage in (Stage.PREPARING, Stage.BUILDING, Stage.SCREENING, Stage.LOADING):
        _watchdog.allow(task.options.timeout)


@contextmanager
def _attending(setup: Setup, tasks: Sequence[Task], position: int) -> Iterator[None]:
    """Within it, a crash, a hang and what is printed count as this task's."""
    task = tasks[position]
    environment(setup)
    _attach(setup)[1] = position
    os.ftruncate(2, 0)
    _watchdog.allow(task.options.timeout)
    try:
        yield
    finally:
        _report(setup, task, Stage.STARTING)
        if task.runs_users_code:
            imports().note()


def _steps(setup: Setup, tasks: Sequence[Task], position: int, defer: Defer | None = None) -> Steps:
    """Raises UsageError or OutOfDate."""
    task = tasks[position]
    report = partial(_report, setup, task)
    for parcel in filter(None, (task.user_op, task.converter)):
        report(Stage.PREPARING)
        parcel.open()
    yield from case_steps(task, _bench(setup, report), defer)


def _bench(setup: Setup, report: Callable[[Stage], None]) -> Bench:
    found = environment(setup)
    driver = open_driver(setup.driver, setup.gpu_index) if found.gpu else None
    return Bench(load(setup.edition), found, driver, report, setup.folder)


def do_errand(setup: Setup, function: Callable[[Errand, Any], Any], order: Any, timeout: float) -> Any:
    told = _attach(setup)
    os.ftruncate(2, 0)

    def tell(words: str) -> None:
        told[2:] = words.encode(errors="replace")[: TOLD_BYTES - 2].ljust(TOLD_BYTES - 2)
        _watchdog.allow(timeout)

    def report(stage: Stage) -> None:
        told[0] = STAGES.index(stage)
        if stage is Stage.WAITING:
            _watchdog.rest()

    try:
        report(Stage.PREPARING)
        tell("reading the model")
        return function(Errand(tell, partial(_bench, setup, report)), order)
    finally:
        report(Stage.STARTING)
        _watchdog.rest()


def _take_printed(log: Path) -> str:
    text = log.read_text(errors="replace")
    os.ftruncate(2, 0)
    return text


def last_words(log: Path) -> str:
    """The end of what a worker wrote to stderr during its case, before any dump of its stack."""
    text = log.read_text(errors="replace").partition("Fatal Python error")[0]
    return " ".join(text.split())[-300:]


def stack_dump(log: Path) -> str:
    """Where Python stood when the worker took a fatal signal."""
    return log.read_text(errors="replace").partition("Current thread")[2].partition("\n")[2].partition("\n\n")[0]
