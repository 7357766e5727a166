"""How the lab scans: its options, the machine, and the job that it follows."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from trtlab.api import Job, KnownIssue, Order, Plan, ScanSettings, Store, Table, tools_title
from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.files import PathLike, short
from trtlab.core.options import Options
from trtlab.core.values import Config
from trtlab.lab.state import keeping
from trtlab.lab.state.part import Part
from trtlab.lab.state.sources import Source

DEPTH_WORDS = {
    "convert": "Converts each case and checks its layers' values on the CPU. Quickest.",
    "build": "Converts each case, checks its layers' values on the CPU, and builds its engine.",
    "run": "Builds each engine, runs it on the GPU, checks its values and times it.",
}
_POLL_SECONDS, _REDRAW_SECONDS = 0.02, 0.25
_REDRAW_SHARE = 0.15  # of the time, at most, so that a large run's redraws don't slow its scan


class Scanning(Part):
    """`on_news` is called on other threads, whenever the job or what is known of the machine may have changed."""

    def __init__(self, on_news: Callable[[], None], options: dict[str, Any]) -> None:
        self._on_news = on_news
        self._settings = settings = ScanSettings.of(options)
        super().__init__(depth=settings.options.depth or ("build" if settings.screen else None))
        self.machine: Environment | None = None
        self.obstacle = ""  # to any scan
        self.job: Job | None = None
        self._follower: threading.Thread | None = None

    def warm_up(self) -> None:
        """Start the workers, and learn from them what this machine can do."""

        def ask() -> None:
            try:
                self.machine = self._settings.warm_up()
            except TrtlabError as error:  # a machine with no TensorRT can still review runs
                self.obstacle = str(error)
            self._on_news()

        if self._settings.client is None:
            threading.Thread(target=ask, daemon=True).start()

    @property
    def depth(self) -> str | None:
        return self.fields["depth"] or (self.machine.deepest if self.machine else None)

    def why_not(self, depth: str) -> str:
        """Why this machine can't scan so deep, if it can't."""
        if self.machine and DEPTHS.index(depth) > DEPTHS.index(self.machine.deepest):
            return f"Depth {depth} needs a GPU that runs engines, but {self.machine.obstacle}."
        return ""

    @property
    def options(self) -> Options:
        return replace(self._settings.options, depth=self.depth)

    @property
    def keywords(self) -> Config:
        """The options that a call needs to judge as the lab does."""
        defaults = asdict(Options())
        return {name: value for name, value in asdict(self.options).items() if value != defaults[name]}

    @property
    def scan_keywords(self) -> Config:
        known = self._settings.known
        known = str(known) if isinstance(known, Path) else known
        given = {"known": known, "screen": self._screens}
        return self.keywords | {name: value for name, value in given.items() if value}

    @property
    def _screens(self) -> bool:
        return self._settings.screen and self.depth == "build"

    @property
    def is_busy(self) -> bool:
        return self.job is not None and not self.job.ended.is_set()

    def file_of(self, source: Source, plan: Plan, shown: Table | None) -> Callable[[str | None], PathLike]:
        """Where a scan goes, given the TensorRT that it meets."""
        typed, options, path = source.fields["file"].strip(), self.options, shown.store.path if shown else None
        if typed:
            return lambda _: keeping.typed_file(typed)
        saved = None if shown is None or shown.store.is_temporary else path
        return lambda tensorrt: keeping.file_for(plan, options, tensorrt, saved)

    def destination(self, source: Source, plan: Plan, shown: Table | None) -> str:
        path = Path(self.file_of(source, plan, shown)(tools_title(self.machine, plan.title) if self.machine else None))
        return short(path.expanduser())

    def order(self, plan: Plan, file: Callable[[str], PathLike | Store], shown: Table | None) -> Order:
        return Order(plan, file, replace(self._settings, options=self.options, screen=self._screens), shown)

    def start(self, order: Order, make_job: Callable[[Order], Job] = Job) -> None:
        if self.is_busy:
            raise UsageError("a scan is under way; cancel it or wait for it")
        self.follow(make_job(order))

    def follow(self, job: Job) -> None:
        def watch() -> None:
            pause = _POLL_SECONDS
            while not job.ended.wait(pause):
                # The first results are drawn at once.
                if job.progress[0] or (job.doing and not job.work) or pause != _POLL_SECONDS:
                    began = time.monotonic()
                    self._on_news()
                    pause = max(_REDRAW_SECONDS, (time.monotonic() - began) / _REDRAW_SHARE)
            self._on_news()

        self.job, self._follower = job, threading.Thread(target=watch, daemon=True)
        self._follower.start()

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()

    def resume(self, issues: list[KnownIssue]) -> None:
        assert self.job
        self.start(self.job.resumption(issues))

    def wait(self, timeout: float | None = None) -> None:
        """Block until the scan has ended and its results are shown."""
        if self._follower:
            self._follower.join(timeout)
