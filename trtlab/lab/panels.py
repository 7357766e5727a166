"""The public widgets."""

import os
import threading
from collections.abc import Callable
from typing import Any

from trtlab.api import Audit, Request, Run, ScanSettings, is_model, is_only_a_model, plan_grid
from trtlab.core.errors import UsageError
from trtlab.lab.state.grid import Grid
from trtlab.lab.state.keeping import SUFFIX
from trtlab.lab.state.lab_state import LabState
from trtlab.lab.surface import Surface, View

_SOURCE_TABS = ("start", "assemble", "model", "atlas", "runs")
_RUN_TABS = ("audit", "explore", "notes", "compare")


class Assemble(Surface):
    """Pick an op and the values of its parameters."""

    def __init__(self, op: str = "MaxPool") -> None:
        self.grid = Grid(op)
        super().__init__("assemble_alone.html", threading.RLock(), grid=self.grid)
        self._draw()

    def select(self, op: str, grid: dict[str, list[Any]] | None = None, **fixed: Any) -> None:
        """Show an op with its default grid, or with the given grid and fixed values."""
        self.grid.select(op, grid, **fixed)
        self._draw()

    def request(self) -> Request:
        return self.grid.request()

    def code(self) -> str:
        """The call that repeats this scan."""
        return self.grid.code()


class _LabPanel(Surface):
    def __init__(self, template: str, grid: Grid, options: dict[str, Any], **state: Any) -> None:
        path = options.pop("path", None)
        if "sample" in options:
            grid.fields["sample"] = str(options.pop("sample") or "all")
        grid.sample_seed = options.pop("sample_seed", grid.sample_seed)
        self._lab = lab = LabState(grid, self._hear_of, ScanSettings.of(options), threading.RLock())
        self._path = os.fspath(path or "")
        super().__init__(template, lab.lock, lab=lab, **state)

    @property
    def run(self) -> Run | None:
        """The run that is shown, without the lab's filters and tolerance."""
        with self._lock:
            shown = self._lab.shown
            return shown.whole if shown else None

    def wait(self, timeout: float | None = None) -> Run | None:
        """Block until the scan has ended, and return the run."""
        self._lab.scanning.wait(timeout)
        return self.run

    def _hear_of(self, lab: LabState) -> None:
        for view in self._views:
            if view.state["lab"] is lab:
                self._draw_view(view)

    def _draw_view(self, view: View) -> None:
        if shown := view.state["lab"].shown:
            shown.refresh()
        super()._draw_view(view)


class _TeamPanel(_LabPanel):
    """Each browser has its own tab, open case and drafts. `run` and `wait` go by the one that was used last."""

    def _view_for(self, browser: str) -> View:
        view = next((view for view in self._views if view.browser in (browser, None)), None)
        if view is None:
            view = View(self._views[0].state | {"lab": self._lab.twin()})
            self._views.append(view)
        view.browser = view.state["lab"].browser = browser
        self._lab = view.state["lab"]
        return view

    def _answer(self, view: View) -> None:
        for other in self._views:  # a colleague sees a new note at once
            if other is not view and (shown := other.state["lab"].shown) and shown.is_behind:
                self._draw_view(other)
        super()._answer(view)


class Lab(_TeamPanel):
    """Assemble, scan, explore and export. With no subject, it opens on a choice of where to start.

    It takes an op, a PyTorch function, a run or its file, a model or an audit.

    `options` are those of `trtlab.scan`, such as `depth`, `edition`, `workers`, `client`, `path` or `known`.
    """

    def __init__(self, subject: Any = None, **options: Any) -> None:
        subject = subject.run if isinstance(subject, Audit) else subject
        is_run_file = isinstance(subject, str | os.PathLike) and os.fspath(subject).endswith(SUFFIX)
        is_op = (callable(subject) and not is_only_a_model(subject)) or (
            isinstance(subject, str) and not is_run_file and not is_model(subject)
        )
        if not (subject is None or is_op or is_run_file or is_model(subject) or isinstance(subject, Run)):
            raise UsageError(f"Lab takes an op's name, a function, a run or a model, not {type(subject).__name__}")
        super().__init__("lab.html", Grid(subject) if is_op else Grid(), options, tabs=_SOURCE_TABS + _RUN_TABS)
        lab, has_model = self._lab, is_only_a_model(subject) and not is_run_file
        with lab.lock:
            lab.let_the_grid_follow()
            lab.fields["tab"] = "start" if subject is None else "assemble"
            lab.sources["model" if has_model else "assemble"].fields["file"] = self._path
            if is_run_file:
                lab.open(os.fspath(subject))
            elif isinstance(subject, Run):
                lab.show(subject)
                lab.turn_to_the_run()
            is_scanning = lab.adopt()
            if has_model:
                self._take_model(subject, is_scanning)
            lab.scanning.warm_up()
            self._draw()

    def _take_model(self, model: Any, is_scanning: bool) -> None:
        lab, source = self._lab, self._lab.model
        lab.fields["tab"] = "model"
        if isinstance(model, str | os.PathLike):
            source.fields["path"] = os.fspath(model)
        else:
            source.given = model
        if not is_scanning:
            with lab.acting():
                lab.scan(source)


class Explore(_TeamPanel):
    """A run's causes, map and cases, with its notes and the ways to export, share and compare it."""

    def __init__(self, run: Run | None = None) -> None:
        super().__init__("lab.html", Grid(), {}, tabs=_RUN_TABS)
        self._lab.fields["tab"] = "explore"
        if run is not None:
            self._lab.show(run)
        self._draw()

    def show(self, run: Run) -> None:
        """More results of the same run keep the controls as they are."""
        with self._lock:
            for view in self._views:
                view.state["lab"].show(run)
            self._draw()


class ScanBar(_LabPanel):
    """Scans what an `Assemble` holds. `run` has the results so far, and `on_results` gets them as they grow.

    `options` are those of `trtlab.scan`, such as `edition`, `workers`, `client`, `path` or `known`.
    """

    def __init__(
        self, assemble: Assemble, on_results: Callable[[Run], None] = lambda run: None, **options: Any
    ) -> None:
        self._on_results = on_results
        self._told: object = None
        super().__init__("scan_bar_alone.html", assemble.grid, options)
        with self._lock:
            self._lab.sources["assemble"].fields["file"] = self._path
            self._lab.adopt()
            self._lab.scanning.warm_up()
            assemble.after_each_draw(self._draw)
            self._draw()

    def start(self, request: Request | None = None) -> None:
        """Starts a scan as its button does, or with another request. Returns at once."""
        source = self._lab.sources["assemble"]
        with self._lock:
            self._lab.scan(source, plan_grid(request) if request else None)

    def cancel(self) -> None:
        self._lab.scanning.cancel()

    def _draw_view(self, view: View) -> None:
        super()._draw_view(view)
        if (run := self.run) is not None and run.table is not self._told:
            self._told = run.table
            self._on_results(run)
