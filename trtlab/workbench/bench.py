"""The whole state of a lab, and the steps that cross from one of its parts to another."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from trtlab import api
from trtlab.audits.fixing import checked_output
from trtlab.core.errors import StoreError, TrtlabError, UsageError
from trtlab.core.files import is_same_file, user_path
from trtlab.frontends.registry import find_op
from trtlab.run import Run
from trtlab.runs.store import Store
from trtlab.runs.table import Table, read_table
from trtlab.workbench import follow_ups, keeping
from trtlab.workbench.comparing import Comparing
from trtlab.workbench.exporting import Exporting, usual_choices
from trtlab.workbench.grid import Grid
from trtlab.workbench.job import Job, Order, job_under_way
from trtlab.workbench.model_jobs import AuditJob, FixJob
from trtlab.workbench.noting import DRAFTS, Draft, Noting
from trtlab.workbench.part import Part, unquoted
from trtlab.workbench.scanning import Scanning
from trtlab.workbench.sharing import Sharing
from trtlab.workbench.shown import Shown
from trtlab.workbench.sources import Atlas, GridSource, ModelNodes, Proposal, Source
from trtlab.workers.user_code import UserCode


class Desk:
    """A shown run, with the parts that are about it alone."""

    def __init__(self, run: Run) -> None:
        self.shown = Shown(run)
        self.noting, self.comparing = Noting(self.shown), Comparing(self.shown)
        self.dialog: Exporting | Sharing | None = None


class Bench(Part):
    """`on_news` is called, under `lock`, after a change that no click made. `options` are those of a scan."""

    def __init__(self, grid: Grid, on_news: Callable[[], None], options: dict[str, Any]) -> None:
        super().__init__(tab="assemble", path="")
        self.lock = threading.RLock()
        self.grid, self._on_news = grid, on_news
        self.model = ModelNodes()
        self.sources: dict[str, Source] = {"assemble": GridSource(grid), "model": self.model, "atlas": Atlas()}
        self.scanning = Scanning(self._news, options)
        self.desk: Desk | None = None
        self._unsaved: list[Store] = []
        self._export_choices = usual_choices()
        self._opened: list[Path] = []
        self._untouched: object = None
        self._awaited: Job | None = None  # its first results are yet to be shown
        self._unfinished: Job | None = None  # its end is yet to be shown
        self._replayed: Run | None = None

    @property
    def shown(self) -> Shown | None:
        return self.desk.shown if self.desk else None

    @property
    def _table(self) -> Table | None:
        return self.shown.base if self.shown else None

    def show(self, run: Run) -> None:
        """More results of the shown file keep the controls as they are."""
        table, shown = run._table, self.shown
        if shown and is_same_file(shown.store.path, table.store.path) and not table.filters and table.tolerance == 1:
            shown.code = run._code
            shown.base = shown.base if table.issues == shown.base.issues else table
            return
        self.desk = Desk(run)
        self.grid.functions |= run._code.functions
        self._opened.append(table.store.path)
        if self.grid.state == self._untouched and self.has_other_grid:
            with suppress(UsageError):  # a model, an atlas, or an op that this kernel lacks
                self.take_grid()
                self._untouched = self.grid.state

    def let_the_grid_follow(self) -> None:
        """Until the user changes it, the assembled grid is that of the shown run."""
        self._untouched = self.grid.state

    def take_grid(self) -> None:
        assert self.shown
        for scan in self.shown.base.scans[-1:]:
            self.grid.take(scan.scope)

    @property
    def has_other_grid(self) -> bool:
        """Whether the shown run is of a grid that is not the assembled one."""
        table = self._table
        if not table or not table.scans or not find_op(table.title):
            return False
        with suppress(UsageError):
            proposal = self.sources["assemble"].proposal()
            return proposal.title != table.title or not proposal.is_same(table.scans[-1].scope)
        return True

    def _leave(self) -> None:
        """Before another run takes the screen."""
        if self.desk and any(edit.text != edit.note.text for edit in self.desk.noting.edits.values()):
            raise UsageError("a note is being edited; save or cancel that first, under Notes")
        if self.shown:
            try:
                self.shown.keep()
            except StoreError as error:
                self._unsaved.append(self.shown.store)  # its temporary file lasts for as long as this does
                self.say(f"The earlier run is not saved: {error}. This lab keeps it under Saved runs.", "warning")

    def open(self, path: str | None = None) -> None:
        path = path or self.text("path", "a run's file")
        if path.lower().endswith(".onnx"):
            self.model.fields["path"], self.fields["tab"] = path, "model"
            return
        run = api.load(path)
        self._leave()
        self._awaited, self.desk = None, None
        self.show(Run(run._table, follow_ups.notebook_code(run)))
        self.turn_to_the_run()
        if not self.scanning.is_busy:
            self.scanning.job = None

    def turn_to_the_run(self) -> None:
        self.fields["tab"] = "audit" if self.shown and self.shown.audit else "explore"

    def saved_runs(self) -> list[keeping.Saved]:
        return keeping.saved_runs(self._opened)

    def other_runs(self) -> list[keeping.Saved]:
        """Those of the shown run's subject."""
        assert self.shown
        path, title = self.shown.store.path, self.shown.base.title
        return [saved for saved in self.saved_runs() if saved.scan.scope.title == title and saved.path != path]

    def open_case(self, identity: bytes, among: str = "cause") -> None:
        assert self.shown
        self.shown.open(identity, among)
        self.fields["tab"] = "explore"

    def open_compared(self) -> None:
        """The open case of a comparison, in its own run."""
        assert self.desk
        comparing = self.desk.comparing
        identity, former = comparing.outcome.identity, self.desk.shown.whole
        if comparing.side != comparing.shown_is:
            self._leave()
            self.show(comparing.runs[comparing.side])
            self.desk.comparing.other, self.desk.comparing.shown_is = former, comparing.side
        self.open_case(identity)

    def draft(self, identity: bytes) -> Draft:
        return DRAFTS.setdefault(identity, Draft(identity))

    @property
    def begun_drafts(self) -> list[Draft]:
        return [draft for draft in DRAFTS.values() if draft.is_begun]

    def export(self, selection: str) -> None:
        assert self.desk
        self.desk.dialog = Exporting(self.desk.shown, self._export_choices, selection)

    def share(self) -> None:
        assert self.desk
        self.desk.dialog = Sharing(self.desk.shown, lambda: self.scanning.is_busy and self.shows_the_job)

    def close_dialog(self) -> None:
        assert self.desk
        self.desk.dialog = None

    def scan_around(self) -> None:
        assert self.shown and self.shown.case
        self.grid.select(**self.shown.run.around(self.shown.case.outcome.id))
        self.fields["tab"] = "assemble"

    def destination(self, source: Source) -> str:
        return self.scanning.destination(source, source.proposal(), self._table)

    def scan(self, source: Source, proposal: Proposal | None = None) -> None:
        proposal = proposal or source.proposal()
        self._leave()
        self._start(
            self.scanning.order(proposal.work, self.scanning.file_of(source, proposal, self._table), self._table)
        )

    def _model_order(self) -> Order:
        proposal = self.model.proposal(is_audit=True)
        self._leave()
        return self.scanning.order(proposal.work, self.scanning.file_of(self.model, proposal, self._table), self._table)

    def audit(self) -> None:
        self._start(self._model_order(), partial(AuditJob, request=self.model.request(has_against=True)))

    def fix(self) -> None:
        source, request = self.model, self.model.request(has_against=False)
        typed = unquoted(source.fields["output"])
        output = checked_output(typed or source.usual_output(), request, overwrite=False)
        precision = source.fields["precision"] or None
        self._start(self._model_order(), partial(FixJob, request=request, precision=precision, output=output))

    def offer_a_fix(self) -> None:
        """For the model of the shown audit."""
        assert self.shown
        file = self.shown.base.scans[-1].scope.model_file
        assert file
        if not is_same_file(user_path(self.model.fields["path"].strip()), Path(file.path)):
            self.model.fields |= {"path": keeping.short(Path(file.path)), "sizes": "", "inputs": "", "output": ""}
        self.fields["tab"] = "model"

    def from_node(self, step: str) -> None:
        """From the open node of an audit to its `case`, or on to that one's `grid` or `export`."""
        assert self.shown and self.shown.node
        self.shown.open(self.shown.case_of(self.shown.node).identity, "status")
        if step == "export":
            self.export("case")
        elif step == "grid":
            self.scan_around()
        else:
            self.fields["tab"] = "explore"

    @property
    def more_cases(self) -> int:
        return follow_ups.more_cases(self.shown.base) if self.shown else 0

    def refine(self) -> None:
        assert self.shown
        self.shown.keep()
        self._start(follow_ups.refinement(self.scanning, self.shown))

    def replay(self) -> None:
        """Judge the shown run's cases again, and compare the two runs."""
        assert self.shown
        self._leave()
        self._start(follow_ups.replay(self.scanning, self.shown))
        self._replayed = self.shown.whole

    @property
    def can_resume(self) -> bool:
        job = self.scanning.job
        return bool(job and job.work and job.ended.is_set() and job.cancelled.is_set() and self.shows_the_job)

    def resume(self) -> None:
        assert self.shown
        self.scanning.resume(self.shown.base.issues)
        self._unfinished = self.scanning.job

    def _start(self, order: Order, make_job: Callable[[Order], Job] = Job) -> None:
        self.scanning.start(order, make_job)
        self._awaited = self._unfinished = self.scanning.job
        self._replayed = None

    def adopt(self) -> bool:
        """Follow the scan that is under way in this kernel, as after the lab's cell has been run again."""
        if job := job_under_way():
            self._awaited, self._unfinished = None if self.desk else job, job
            self.scanning.follow(job)
        return job is not None

    @property
    def shows_the_job(self) -> bool:
        job = self.scanning.job
        return bool(job and job.store and self.shown and job.store.path == self.shown.store.path)

    def show_the_job(self) -> None:
        job = self.scanning.job
        assert job and job.store
        self._leave()
        self.show(Run(read_table(job.store), job.work.code if job.work else UserCode()))
        assert self.shown
        self.shown.refresh()
        self.turn_to_the_run()

    def _news(self) -> None:
        with self.lock:
            job = self.scanning.job
            if job and job is self._awaited and job.store and (job.progress[0] or job.ended.is_set()):
                self._awaited = None
                with self.acting():
                    self.show_the_job()
                if self.desk and self._replayed and self.shows_the_job:
                    self.desk.comparing.other, self.fields["tab"] = self._replayed, "compare"
            with suppress(TrtlabError):
                self._follow(job)
            self._on_news()

    def _follow(self, job: Job | None) -> None:
        has_ended = job is not None and job is self._unfinished and job.ended.is_set()
        if self.shown:
            self.shown.refresh()
            if has_ended and self.shows_the_job:
                self.shown.reconsider(lambda identity: self.draft(identity).is_begun)
        if has_ended:
            self._unfinished = None
