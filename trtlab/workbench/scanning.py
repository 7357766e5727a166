"""How the lab scans: its options, the machine, and the job that it follows."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import TrtlabError, UsageError, unknown
from trtlab.core.files import PathLike
from trtlab.core.options import Options, take_options
from trtlab.core.values import Config
from trtlab.frontends.registry import tools_title
from trtlab.runs.known import KnownIssue
from trtlab.runs.known_file import read_known
from trtlab.runs.store import Store
from trtlab.runs.table import Table
from trtlab.scans.screening import check_screen
from trtlab.scans.work import Work
from trtlab.workbench import keeping
from trtlab.workbench.job import Job, Order
from trtlab.workbench.part import Part
from trtlab.workbench.sources import Proposal, Source
from trtlab.workers import machine
from trtlab.workers.errands import Watch
from trtlab.workers.pool import default_workers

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
        self._workers, self._client, self._known = (options.pop(name, None) for name in ("workers", "client", "known"))
        self._screen = options.pop("screen", None) or False
        options.pop("progress", None)  # it has a bar of its own
        self._options = take_options(options)
        for name in options:
            raise unknown(
                "option", name, [*vars(self._options), "workers", "client", "known", "screen", "path", "sample"]
            )
        check_screen(self._screen, self._options)
        read_known(self._known)  # a mistake shows here, and not at the first scan
        super().__init__(depth=self._options.depth or ("build" if self._screen else None))
        self.machine: Environment | None = None
        self.obstacle = ""  # to any scan
        self.job: Job | None = None
        self._follower: threading.Thread | None = None

    def warm_up(self) -> None:
        """Start the workers, and learn from them what this machine can do."""

        def ask() -> None:
            options = self._options
            try:
                self.machine = machine.environment(options.edition, options.driver, self._workers or default_workers())
            except TrtlabError as error:  # a machine with no TensorRT can still review runs
                self.obstacle = str(error)
            self._on_news()

        if self._client is None:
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
        return replace(self._options, depth=self.depth)

    @property
    def keywords(self) -> Config:
        """The options that a call needs to judge as the lab does."""
        defaults = asdict(Options())
        return {name: value for name, value in asdict(self.options).items() if value != defaults[name]}

    @property
    def scan_keywords(self) -> Config:
        known = str(self._known) if isinstance(self._known, Path) else self._known
        given = {"known": known, "screen": self._screens}
        return self.keywords | {name: value for name, value in given.items() if value}

    @property
    def _screens(self) -> bool:
        return self._screen and self.depth == "build"

    @property
    def is_busy(self) -> bool:
        return self.job is not None and not self.job.ended.is_set()

    def file_of(self, source: Source, proposal: Proposal, shown: Table | None) -> Callable[[str | None], PathLike]:
        """Where a scan goes, given the TensorRT that it meets."""
        typed, options, path = source.fields["file"].strip(), self.options, shown.store.path if shown else None
        if typed:
            return lambda _: keeping.typed_file(typed)
        saved = None if shown is None or shown.store.is_temporary else path
        return lambda tensorrt: keeping.file_for(
            proposal.title, proposal.is_same, options, tensorrt, saved, proposal.is_audit
        )

    def destination(self, source: Source, proposal: Proposal, shown: Table | None) -> str:
        path = Path(
            self.file_of(source, proposal, shown)(tools_title(self.machine, proposal.title) if self.machine else None)
        )
        return keeping.short(path.expanduser())

    def order(
        self, work: Callable[[Watch], Work], file: Callable[[str], PathLike | Store], shown: Table | None
    ) -> Order:
        return Order(work, file, self.options, self._workers, self._client, self._known, shown, screen=self._screens)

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
        assert self.job and self.job.store and self.job.work
        store, work = self.job.store, self.job.work
        self.start(replace(self.job.order, work=lambda _: work, file=lambda _: store, issues=issues))

    def wait(self, timeout: float | None = None) -> None:
        """Block until the scan has ended and its results are shown."""
        if self._follower:
            self._follower.join(timeout)
