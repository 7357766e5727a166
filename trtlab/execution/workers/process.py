"""The inside of a worker process: the only place where TensorRT and CUDA are loaded."""

import ctypes
import gc
import io
import mmap
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import psutil

from trtlab.core.environment import Environment
from trtlab.core.status import STAGES, Stage
from trtlab.execution.workers.watchdog import Watchdog
from trtlab.frontends import registry
from trtlab.trt.driver import open_driver
from trtlab.trt.edition import load
from trtlab.trt.host import EngineHost
from trtlab.trt.probe import probe

TOLD_BYTES = 256  # a stage, a place in a batch, then words on what it is doing
_KEPT_BYTES = 250 * 10**6  # loky allows 300 MB of growth
_OBJECTS_PER_COLLECTION = 50_000  # at Python's own 700, a large graph is walked again and again as it is made

_watchdog = Watchdog()


@dataclass(frozen=True)
class Setup:
    """What a worker is for. It comes with every call, since loky may have replaced the process since the last."""

    folder: Path
    parent: int
    edition: str
    driver: str
    plugins: tuple[str, ...]
    framework: str  # the front end to load, if any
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
    found = replace(found, packages=found.packages | registry.versions())
    load(setup.edition).load_plugins(setup.plugins)
    load(setup.edition).printed = partial(_take_printed, setup.folder / "stderr")
    if setup.framework:  # now, or loky would take its size for a leak and replace the worker
        registry.front_end_named(setup.framework).load()
    _first_size()
    gc.freeze()  # what is loaded by now stays, so no collection need walk it again
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    return found


def _follow(parent: int) -> None:
    """Leave no worker behind when the parent is killed."""
    process = psutil.Process(parent)
    while os.getppid() == parent if os.name == "posix" else process.is_running():
        time.sleep(0.2)
    os._exit(1)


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


class WorkerServices:
    """What a worker lends to the function that it runs: TensorRT, and ways to tell its parent how far it is."""

    def __init__(self, setup: Setup, timeout: float) -> None:
        self._setup, self._timeout, self._told = setup, timeout, _attach(setup)

    def host(self) -> EngineHost:
        setup, found = self._setup, environment(self._setup)
        driver = open_driver(setup.driver, setup.gpu_index) if found.gpu else None
        return EngineHost(load(setup.edition), found, driver, self.enter, setup.folder)

    def enter(self, stage: Stage) -> None:
        self._told[0] = STAGES.index(stage)
        if stage is Stage.WAITING:
            _watchdog.rest()
        elif stage in (Stage.PREPARING, Stage.BUILDING, Stage.SCREENING, Stage.LOADING):
            _watchdog.allow(self._timeout)

    def tell(self, words: str) -> None:
        """Says what long work is doing, in words that follow "while". The timeout counts from their last change."""
        self._told[2:] = words.encode(errors="replace")[: TOLD_BYTES - 2].ljust(TOLD_BYTES - 2)
        _watchdog.allow(self._timeout)

    def announce_group(self, position: int) -> None:
        """Many cases are about to be built at once, and this is the position of the first in its batch."""
        self._told[1] = position
        self.enter(Stage.SCREENING)

    @contextmanager
    def attending(self, position: int) -> Iterator[None]:
        """Within it, a crash, a hang and what is printed count as those of the task at this position of the batch."""
        self._told[1] = position
        os.ftruncate(2, 0)
        _watchdog.allow(self._timeout)
        try:
            yield
        finally:
            self.enter(Stage.STARTING)


def serve(request: bytes | Path) -> bytes:
    """Calls a function with the services and its argument. Plain pickle is quicker than loky's cloudpickle."""
    with io.BytesIO(request) if isinstance(request, bytes) else request.open("rb") as file:
        setup, timeout, function, argument = pickle.load(file)
    services = WorkerServices(setup, timeout)
    environment(setup)
    os.ftruncate(2, 0)
    services.tell("")
    try:
        return pickle.dumps(function(services, argument))
    finally:
        services.enter(Stage.STARTING)
        _watchdog.rest()
        del argument
        _give_back_memory()


@cache
def _first_size() -> int:
    return int(psutil.Process().memory_info().rss)


def _give_back_memory() -> None:
    """loky would take what a large model has left on the heap for a leak, and start the worker anew."""
    if sys.platform == "linux" and psutil.Process().memory_info().rss > _first_size() + _KEPT_BYTES:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
