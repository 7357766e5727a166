"""How the lab scans: its options, the machine, and the job that it follows."""

import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from trtlab.api import Job, Order, Plan, ScanSettings, Store, Table, find_op, tools_title
from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.files import PathLike, short
from trtlab.core.options import Options
from trtlab.core.values import Config
from trtlab.lab.state import keeping
from trtlab.lab.state.part import Part, unquoted
from trtlab.lab.state.sources import GridSource, Proposal, Source

DEPTH_WORDS = {
    "convert": "Converts each case and checks its layers' values on the CPU. Quickest.",
    "build": "Converts each case, checks its layers' values on the CPU, and builds its engine.",
    "run": "Builds each engine, runs it on the GPU, checks its values and times it.",
}
_POLL_SECONDS, _REDRAW_SECONDS = 0.02, 0.25
# The share of the time that redraws take: little where one each second allows it, and never more than the most.
_USUAL_SHARE, _MOST_SHARE, _AIM_SECONDS = 0.15, 0.5, 1.0


def _pause_after(drawing: float) -> float:
    """Both in seconds."""
    period = max(min(drawing / _USUAL_SHARE, _AIM_SECONDS), drawing / _MOST_SHARE)
    return max(_REDRAW_SECONDS, period - drawing)


class Scanning(Part):
    """`on_news` is called on other threads, whenever the job or what is known of the machine may have changed."""

    def __init__(self, on_news: Callable[[], None], settings: ScanSettings) -> None:
        self._on_news, self.settings = on_news, settings
        super().__init__(depth=settings.options.depth or ("build" if settings.screen else None))
        self.machine: Environment | None = None
        self.obstacle = ""  # to any scan
        self.job: Job | None = None
        self._follower: threading.Thread | None = None

    def warm_up(self) -> None:
        """Start the workers, and learn from them what this machine can do."""

        def ask() -> None:
            try:
                self.machine = self.settings.warm_up()
            except TrtlabError as error:  # a machine with no TensorRT can still review runs
                self.obstacle = str(error)
            self._on_news()

        if self.settings.client is None:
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
        return replace(self.settings.options, depth=self.depth)

    @property
    def keywords(self) -> Config:
        """The options that a call needs to judge as the lab does."""
        defaults = asdict(Options())
        return {name: value for name, value in asdict(self.options).items() if value != defaults[name]}

    @property
    def scan_keywords(self) -> Config:
        known = self.settings.known
        known = str(known) if isinstance(known, Path) else known
        given = {"known": known, "screen": self._screens}
        return self.keywords | {name: value for name, value in given.items() if value}

    @property
    def _screens(self) -> bool:
        return self.settings.screen and self.depth == "build"

    @property
    def is_busy(self) -> bool:
        return self.job is not None and not self.job.ended.is_set()

    def file_of(self, source: Source, plan: Plan, shown: Table | None) -> Callable[[str | None], PathLike]:
        """Where a scan goes, given the TensorRT that it meets."""
        typed, options, path = unquoted(source.fields["file"]), self.options, shown.store.path if shown else None
        if typed:
            return lambda _: keeping.typed_file(typed)
        saved = None if shown is None or shown.store.is_temporary else path
        return lambda tensorrt: keeping.file_for(plan, options, tensorrt, saved)

    def _tensorrt_for(self, plan: Plan) -> str | None:
        return tools_title(self.machine, plan.title) if self.machine else None

    def destination(self, source: Source, plan: Plan, shown: Table | None) -> str:
        return short(Path(self.file_of(source, plan, shown)(self._tensorrt_for(plan))).expanduser())

    def check_file(self, source: Source, plan: Plan) -> None:
        if typed := unquoted(source.fields["file"]):
            # What a model's or an atlas's title says of its tools is known only once it is read.
            keeping.check_typed_file(typed, plan.title, self._tensorrt_for(plan) if find_op(plan.title) else None)

    def proposal(self, source: Source) -> Proposal:
        """Raises what the scan would, as far as that is known before it starts."""
        proposal = source.proposal()
        if isinstance(source, GridSource) and self.machine:
            replace(self.settings, options=self.options).check(source.grid.request(), self.machine)
        self.check_file(source, proposal.plan)
        return proposal

    def order(self, plan: Plan, file: Callable[[str], PathLike | Store], shown: Table | None) -> Order:
        settings = replace(self.settings, options=self.options, screen=self._screens)
        return Order(plan, file, settings, shown, noted=keeping.files_with_notes(plan.title))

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
                    pause = _pause_after(time.monotonic() - began)
            self._on_news()

        self.job, self._follower = job, threading.Thread(target=watch, daemon=True)
        self._follower.start()

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()

    def forget_failure(self) -> None:
        if self.job and self.job.has_failed:
            self.job = None

    def wait(self, timeout: float | None = None) -> None:
        """Block until the scan has ended and its results are shown."""
        if self._follower:
            self._follower.join(timeout)
