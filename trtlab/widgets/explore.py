"""The panel in which a run is explored."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets

from trtlab.analysis.explain import Explanation
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.run import Run
from trtlab.runs.notes import latest_mark
from trtlab.runs.table import Table
from trtlab.views import html
from trtlab.widgets.basics import Panel, View, button, show_if
from trtlab.widgets.case_panel import CasePanel
from trtlab.widgets.export_panel import ExportPanel
from trtlab.widgets.maps import Maps
from trtlab.widgets.share_panel import SharePanel

_MAX_LISTED = 300


class Explore(Panel):
    """Heatmaps of a run, the cases behind each cell, and the ways to export and share them."""

    def __init__(self, run: Run | None = None, on_around: Callable[[dict[str, Any]], None] | None = None) -> None:
        super().__init__()
        self.run: Run | None = None
        self.table: Table  # as filtered and judged, or the table of changes
        self._older: Run | None = None
        self._lock = threading.RLock()  # a scan's thread redraws too
        self._cause: tuple[str, list[int]] | None = None
        self._explanation = Explanation()
        self.listed: list[Outcome] = []
        self.maps = Maps(self._redraw, self._cell_picked)
        self.case = CasePanel(self._list, on_around)
        self.export = ExportPanel(lambda: (self.shown, [each.id for each in self.listed], self._opened))
        self.share = SharePanel(self)
        self._summary, self._messages = View(), View()
        self._cases, self._causes = View(self.open_case), View(self._cause_picked)
        causes = ipywidgets.VBox([button("Explain the failures", self.explain, self._causes), self._causes])
        self._tools = ipywidgets.Tab([self.export, causes, self.share], titles=["Export", "Explain", "Share"])
        self._body = ipywidgets.VBox([self.maps, self._cases, self._messages, self.case, self.maps.below, self._tools])
        self.children = [self._summary, self._body]
        self._summary.say("No results yet. Press Scan.")
        show_if(self._body, False)
        if run is not None:
            self.show(run)

    @property
    def whole(self) -> Run:
        assert self.run is not None
        return self.run

    @property
    def shown(self) -> Run:
        """The run as filtered and judged here."""
        if self._older is not None:
            raise UsageError("this works on a run, and a comparison is shown; go back to the run under Share")
        return Run(self.table, self.whole._code)

    @property
    def _opened(self) -> int | None:
        return self.case.result.id if self.case.result else None

    def show(self, run: Run) -> None:
        """Show a run. More results of the same one keep the controls as they are."""
        with self._lock:
            scans = [each._table.scans[-1:] for each in (self.run, run) if each is not None]
            is_new = len(scans) < 2 or [(s.started, s.scope) for s in scans[0]] != [
                (s.started, s.scope) for s in scans[1]
            ]
            self.run = run
            if is_new:
                self._start_over(None)
                self.share.name.value = (
                    str(run.path.with_suffix("")) if run.path else run._table.title.removesuffix(".onnx")
                )
            show_if(self._body, True)
            self._redraw()

    def _start_over(self, older: Run | None) -> None:
        self._older, self._cause, self._causes.html = older, None, ""
        self._base = older.diff(self.whole)._table if older is not None else None
        self.case.show(self.whole, None)
        self.maps.reset(self._base or self.whole._table)

    def compare(self, older: Run | None) -> None:
        """Show what changed since an older run; with None, the run itself again."""
        with self._lock:
            self._start_over(older)
            self._redraw()

    def _redraw(self) -> None:
        with self._lock, self.maps.messages.reporting():
            self.table = self.maps.narrowed(self._base or self.whole._table)
            self._summary.show("summary", self.table)
            self.maps.draw(self.table)
            self._follow_open_case()
            self._list()

    def _follow_open_case(self) -> None:
        """A deeper result, or another tolerance, may have replaced the open one."""
        if opened := self.case.result and self.case.result._outcome:
            same = (each for each in self.table.outcomes if each.id == opened.id or each.config == opened.config)
            now = next(same, None)
            if now is None or (now.id, now.shown_status, now.error) != (
                opened.id,
                opened.shown_status,
                opened.error,
            ):
                self.case.show(self.shown, now.id if now else None)
            self.case.run = self.shown

    def _list(self) -> None:
        heading, cases = "All cases", self.table.outcomes
        if picked := self.maps.picked_cell:
            heading, cases = picked
        elif self._cause:
            heading, cases = self._cause[0], self.table.select(filter(self.table.has, self._cause[1]))
        self.listed = html.worst_first(cases)
        notes = {} if self._older is not None else self.table.store.notes()
        rows = [
            (each, html.case_title(self.table, each), latest_mark(notes.get(each.id, [])))
            for each in self.listed[:_MAX_LISTED]
        ]
        self._cases.show("case_list", heading, rows, len(cases), self._opened)

    def _cell_picked(self) -> None:
        with self._lock:
            self._cause = None
            self._open_first()

    def _cause_picked(self, number: int) -> None:
        with self._lock:
            finding = self._explanation[number]
            self.maps.pick(None)
            self._cause = (f"{finding.letter}. {finding.title}", finding.cases)
            self._open_first()

    def _open_first(self) -> None:
        self._list()
        self.open_case(self.listed[0].id if self.listed and (self.maps.picked or self._cause) else None)

    def open_case(self, case: int | None) -> None:
        """Open a case by its id."""
        with self._lock, self._messages.reporting():
            if self._older is None:
                self.case.show(self.shown, case)
                self._list()
            elif case is not None:
                self._messages.say(self.table.select([case])[0].message)

    def explain(self) -> None:
        self._explanation = self.shown.explain()
        self._causes.show("findings", self._explanation)
