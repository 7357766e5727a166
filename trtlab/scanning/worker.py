"""The inside of a worker process: the only place where TensorRT and CUDA are loaded."""

import faulthandler
import mmap
import os
import signal
import threading
import time
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from trtlab.edition import load
from trtlab.engine.driver import open_driver
from trtlab.engine.environment import Environment, probe
from trtlab.errors import UsageError
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.pipeline import Pipeline
from trtlab.scanning.task import STAGES, UNTIMED_STAGES, Task, blank_outcome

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


def run(setup: Setup, task: Task) -> Outcome:
    outcome, current = blank_outcome(task, environment(setup)), _attach(setup)
    driver = open_driver(setup.driver, setup.gpu_index) if outcome.environment.gpu else None
    os.ftruncate(2, 0)

    def enter(stage: str) -> None:
        current[0] = STAGES.index(stage)
        if stage in UNTIMED_STAGES:
            faulthandler.cancel_dump_traceback_later()
        elif stage in ("making the program", "building", "running the engine"):
            # A hang that holds the GIL stops `_follow` too. This timer needs no GIL.
            faulthandler.dump_traceback_later(task.options.timeout + _ORPHAN_GRACE_SECONDS, exit=True)

    try:
        Pipeline(task, outcome, driver, enter).run()
    except UsageError:  # a user's op is at fault, and every other case would say the same
        raise
    except Exception as error:
        outcome.status = "crashed"
        what = "ran out of memory" if isinstance(error, MemoryError) else f"raised {type(error).__name__}: {error}"
        outcome.message = f"the worker {what} while {STAGES[current[0]]}"
        outcome.evidence["traceback"] = traceback.format_exc()
    finally:
        enter("starting")
    if outcome.status == "build_failed" and not outcome.message:
        outcome.message = last_words(setup.folder / "stderr") or "the builder gave no reason"
    return outcome


def last_words(log: Path) -> str:
    """The end of what a worker wrote to stderr during its case, before any dump of its stack."""
    text = log.read_text(errors="replace").partition("Fatal Python error")[0]
    return " ".join(text.split())[-300:]


def stack_dump(log: Path) -> str:
    """Where Python stood when the worker took a fatal signal."""
    return log.read_text(errors="replace").partition("Current thread")[2].partition("\n")[2].partition("\n\n")[0]
