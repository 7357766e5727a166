"""The inside of a worker process: the only place where TensorRT and CUDA are loaded."""

import faulthandler
import mmap
import os
import signal
import threading
import time
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

from trtlab.core.environment import Environment
from trtlab.core.outcome import Outcome
from trtlab.core.status import STAGES, UNTIMED_STAGES, Stage, Status
from trtlab.core.task import Task, Unchanged
from trtlab.core.verdict import signature_of
from trtlab.stages import run_case
from trtlab.trt.bench import Bench
from trtlab.trt.driver import open_driver
from trtlab.trt.edition import load
from trtlab.trt.probe import probe
from trtlab.workers.shipping import imports

_ORPHAN_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Setup:
    """Comes with every call, since loky may have replaced the process since the last."""

    folder: Path
    parent: int
    edition: str
    driver: str
    plugins: tuple[str, ...]
    gpu_index: int


@cache
def _attach(setup: Setup) -> mmap.mmap:
    """Returns the byte in which the worker tells its stage. The parent can read it even after a crash."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_follow, args=(setup.parent,), daemon=True).start()
    os.dup2(2, 1)  # the builder also prints warnings to stdout, which may be carrying JSON
    # Some builder failures print past the logger, and the parent wants last words after a crash.
    os.dup2(os.open(setup.folder / "stderr", os.O_WRONLY | os.O_APPEND), 2)
    with (setup.folder / "stage").open("r+b") as file:
        return mmap.mmap(file.fileno(), 1)


@cache
def environment(setup: Setup) -> Environment:
    _attach(setup)
    found = probe(setup.edition, setup.driver, setup.gpu_index)
    load(setup.edition).load_plugins(setup.plugins)
    return found


def _follow(parent: int) -> None:
    """Leave no worker behind when the parent is killed."""
    process = psutil.Process(parent)
    while os.getppid() == parent if os.name == "posix" else process.is_running():
        time.sleep(0.2)
    os._exit(1)


def run(setup: Setup, task: Task) -> Outcome | Unchanged:
    """Raises UsageError or OutOfDate."""
    found, shared_byte = environment(setup), _attach(setup)
    driver = open_driver(setup.driver, setup.gpu_index) if found.gpu else None
    os.ftruncate(2, 0)

    def report(stage: Stage) -> None:
        shared_byte[0] = STAGES.index(stage)
        if stage in UNTIMED_STAGES:
            faulthandler.cancel_dump_traceback_later()
        elif stage in (Stage.PREPARING, Stage.BUILDING, Stage.RUNNING):
            # A hang that holds the GIL stops `_follow` too. This timer needs no GIL.
            faulthandler.dump_traceback_later(task.options.timeout + _ORPHAN_GRACE_SECONDS, exit=True)

    try:
        for parcel in filter(None, (task.user_op, task.converter)):
            report(Stage.PREPARING)
            parcel.open()
        outcome = run_case(task, Bench(load(setup.edition), found, driver, report))
    finally:
        report(Stage.STARTING)
        if task.runs_users_code:
            imports().note()
    if isinstance(outcome, Outcome) and outcome.status == Status.BUILD_FAILED and not outcome.message:
        message = last_words(setup.folder / "stderr") or "the builder gave no reason"
        return replace(outcome, verdict=replace(outcome.verdict, message=message, signature=signature_of(message)))
    return outcome


def last_words(log: Path) -> str:
    """The end of what a worker wrote to stderr during its case, before any dump of its stack."""
    text = log.read_text(errors="replace").partition("Fatal Python error")[0]
    return " ".join(text.split())[-300:]


def stack_dump(log: Path) -> str:
    """Where Python stood when the worker took a fatal signal."""
    return log.read_text(errors="replace").partition("Current thread")[2].partition("\n")[2].partition("\n\n")[0]
