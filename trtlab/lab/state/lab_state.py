"""The whole state of a lab, and the steps that cross from one of its parts to another."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trtlab import api
from trtlab.api import (
    FixJob,
    Job,
    Order,
    Plan,
    Run,
    Saved,
    ScanSettings,
    Store,
    Table,
    find_op,
    job_under_way,
    plan_model,
    prepare_fix,
)
from trtlab.core.errors import NeedsOverwrite, StoreError, TrtlabError, UsageError
from trtlab.core.files import is_same_file, short, user_path
from trtlab.core.values import upper_first
from trtlab.examples import RECORDED_RUN
from trtlab.lab.state import follow_ups, keeping
from trtlab.lab.state.comparing import Comparing
from trtlab.lab.state.exporting import Exporting, usual_choices
from trtlab.lab.state.grid import Grid
from trtlab.lab.state.model_source import ModelSource
from trtlab.lab.state.noting import DRAFTS, Draft, Noting
from trtlab.lab.state.part import Message, Part, unquoted
from trtlab.lab.state.scanning import Scanning
from trtlab.lab.state.sharing import SharingChanges, SharingRun
from trtlab.lab.state.shown import Shown
from trtlab.lab.state.sources import AtlasSource, GridSource, Proposal, Source


class OpenRun:
    """A shown run, with the parts that are about it alone."""

    def __init__(self, run: Run) -> None:
        self.shown = Shown(run)
        self.noting, self.comparing = Noting(self.shown), Comparing(self.shown)
        self.dialog: Exporting | SharingRun | SharingChanges | None = None


class LabState(Part):
    """All that a lab shows in one browser. `on_news` is called, under `lock`, after a change that no click made."""

    def __init__(
        self, grid: Grid, on_news: Callable[["LabState"], None], settings: ScanSettings, lock: threading.RLock
    ) -> None:
        super().__init__(tab="assemble", path="")
        self.grid, self._on_news, self.lock = grid, on_news, lock
        self.browser = ""  # whose drafts it shows
        self.model = ModelSource()
        self.sources: dict[str, Source] = {"assemble": GridSource(grid), "model": self.model, "atlas": AtlasSource()}
        self.scanning = Scanning(self._news, settings)
        self.open_run: OpenRun | None = None
        self._unsaved: list[Store] = []
        self._export_choices = usual_choices()
        self._opened: list[Path] = []
        self._untouched: object = None
        self._awaited: Job | None = None  # its first results are yet to be shown
        self._unfinished: Job | None = None  # its end is yet to be shown
        self._replayed: Run | None = None
        self._follow_up: Callable[[], Order] | None = None  # makes the job's order anew, if it began from a run

    def twin(self) -> "LabState":
        """The lab for a further browser. It starts where this one is, and then goes its own way."""
        twin = LabState(self.grid.copy(), self._on_news, self.scanning.settings, self.lock)
        twin.fields["tab"], twin.model.given = self.fields["tab"], self.model.given
        for name, source in self.sources.items():
            twin.sources[name].fields |= source.fields
        twin.scanning.fields |= self.scanning.fields
        twin.scanning.machine, twin.scanning.obstacle = self.scanning.machine, self.scanning.obstacle
        if self.shown:
            twin.show(self.shown.whole)
        twin.adopt()
        return twin

    @contextmanager
    def acting(self) -> Iterator[None]:
        with super().acting():
            yield
        if self.message:  # it takes the place of an earlier scan's failure
            self.scanning.forget_failure()

    @property
    def shown(self) -> Shown | None:
        return self.open_run.shown if self.open_run else None

    @property
    def _table(self) -> Table | None:
        return self.shown.base if self.shown else None

    def show(self, run: Run) -> None:
        """More results of the shown file keep the controls as they are."""
        table, shown = run.table, self.shown
        if (
            shown
            and is_same_file(shown.store.path, table.store.path)
            and not table.filters
            and table.tolerance == 1
            and table.until == shown.base.until
        ):
            shown.code = run.code
            shown.base = shown.base if table.issues == shown.base.issues else table
            return
        self.open_run = OpenRun(run)
        self.grid.functions |= run.code.functions
        self._opened.append(table.store.path)
        if self.grid.state == self._untouched and self.has_other_grid:
            with suppress(TrtlabError):  # a model, an atlas, or an op that this kernel lacks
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
        with suppress(TrtlabError):
            plan = self.sources["assemble"].proposal().plan
            return plan.title != table.title or not plan.is_same(table.scans[-1].scope)
        return True

    def _leave(self) -> None:
        """Saves what must last, before another run takes the screen."""
        if self.open_run and any(edit.text != edit.note.text for edit in self.open_run.noting.edits.values()):
            raise UsageError("a note is being edited; save or cancel that first, under Notes")
        if self.shown:
            try:
                self.shown.keep()
            except StoreError as error:
                self._unsaved.append(self.shown.store)  # its temporary file lasts for as long as this does
                self.say(f"The earlier run is not saved: {error}. This lab keeps it under Saved runs.", "warning")

    def open(self, path: str | None = None) -> None:
        path = path or self.text("path", "a run's file")
        if path.lower().endswith((".onnx", ".pt2")):
            self.model.set("path", path)
            self.fields["tab"] = "model"
            return
        run = api.load(path)
        self._leave()
        self._awaited, self.open_run = None, None
        self.show(follow_ups.with_notebook_code(run))
        self.turn_to_the_run()
        if not self.scanning.is_busy:
            self.scanning.job = None

    def open_recorded(self) -> None:
        self.open(str(keeping.copy_of_example(RECORDED_RUN)))

    def try_converter(self, name: str) -> None:
        control = self.grid.controls["converter"]
        control.fix()
        control.take([name])
        self.grid.controls["opset"].fix()  # a function is not told the opset, in which an op may mean something else
        self.fields["tab"] = "assemble"

    def turn_to_the_run(self) -> None:
        self.fields["tab"] = "audit" if self.shown and self.shown.audit else "explore"

    def saved_runs(self) -> list[Saved]:
        return keeping.saved_runs(self._opened)

    def other_runs(self) -> list[Saved]:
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
        assert self.open_run
        comparing = self.open_run.comparing
        identity, former = comparing.outcome.identity, self.open_run.shown.whole
        if not comparing.is_in_the_shown_run:
            self._leave()
            self.show(comparing.runs[comparing.side])
            self.open_run.comparing.other, self.open_run.comparing.shown_is = former, comparing.side
        self.open_case(identity)

    def draft(self, identity: bytes) -> Draft:
        return DRAFTS[self.browser].setdefault(identity, Draft(identity))

    @property
    def begun_drafts(self) -> list[Draft]:
        return [draft for draft in DRAFTS[self.browser].values() if draft.is_begun]

    def export(self, selection: str) -> None:
        assert self.open_run
        self.open_run.dialog = Exporting(self.open_run.shown, self._export_choices, selection)

    def share(self) -> None:
        assert self.open_run
        shown, comparing = self.open_run.shown, self.open_run.comparing
        if self.fields["tab"] == "compare" and comparing.other is not None:
            self.open_run.dialog = SharingChanges(comparing)
        else:
            self.open_run.dialog = SharingRun(shown, lambda: self.scanning.is_busy and self.shows_the_job)

    def close_dialog(self) -> None:
        assert self.open_run
        self.open_run.dialog = None

    def scan_around(self) -> None:
        assert self.shown and self.shown.case
        self.grid.select(**self.shown.run.around(self.shown.case.outcome.id))
        self.fields["tab"] = "assemble"

    def destination(self, source: Source, plan: Plan) -> str:
        return self.scanning.destination(source, plan, self._table)

    def scan(self, source: Source, plan: Plan | None = None) -> None:
        self._start(self._order(source, plan or self.scanning.proposal(source).plan))

    def _order(self, source: Source, plan: Plan) -> Order:
        self._leave()
        return self.scanning.order(plan, self.scanning.file_of(source, plan, self._table), self._table)

    def audit_proposal(self) -> Proposal:
        proposal = self.model.audit_proposal()
        self.scanning.check_file(self.model, proposal.plan)
        return proposal

    def audit(self) -> None:
        self.audit_proposal()
        self.scan(self.model, plan_model(self.model.model(), self.model.audit_keywords().copy, is_audit=True))

    def fix(self, output: Path | None = None, overwrite: bool = False) -> None:
        source = self.model
        output = output or user_path(unquoted(source.fields["output"]) or source.usual_output())
        keywords = {name: value for name, value in source.audit_keywords().items() if name != "precision"}
        try:
            fixer = prepare_fix(source.model(), output, source.fields["precision"] or None, overwrite, **keywords)
        except NeedsOverwrite:
            answers = {"Keep both": partial(self.fix, keeping.free(output)), "Replace": partial(self.fix, output, True)}
            question = f"{short(output)} exists already, and is no fix of this model."
            self.message = Message(question, "warning", answers={**answers, "Cancel": lambda: None})
            return
        self._start(self._order(source, plan_model(output, dict, is_audit=True)), partial(FixJob, fixer=fixer))

    def offer_a_fix(self) -> None:
        """Fills in the Model tab for the model of the shown audit, at that audit's sizes and inputs."""
        audit = self.shown.whole.audit if self.shown else None
        assert audit
        file = audit.run.table.scans[-1].scope.model_file
        assert file
        self.fields["tab"] = "model"
        needs_a_cast = any(finding.fails and "--precision" in finding.advice for finding in audit.findings)
        if needs_a_cast and not self.model.fields["precision"]:
            self.model.fields["precision"] = "fp16"
        try:
            self.model.take(Path(file.path), audit.arguments)
        except UsageError as gap:
            self.model.take(Path(file.path), {})
            self.say(f"{upper_first(str(gap))}. Give them again, or the copy is checked on other values.", "warning")

    def from_node(self, step: str) -> None:
        """Goes from the open node of an audit to its `case`, or on to that one's `grid` or `export`."""
        shown = self.shown
        assert shown and shown.audit and shown.node
        finding, node = shown.audit.finding(shown.node), shown.node
        if step == "export" and finding and finding.example:
            return self.export("subgraph")
        identity = shown.audit.cases[node].identity
        if identity not in shown.base.by_identity and shown.base.audited:  # a later scan has replaced the node
            self.show(Run(shown.base.audited, shown.code))
        assert self.shown
        self.shown.open_node(node)
        self.shown.open(identity, "status")
        if step == "export":
            self.export("case")
        elif step == "grid":
            self.scan_around()
        else:
            self.fields["tab"] = "explore"
        return None

    @property
    def more_cases(self) -> int:
        return follow_ups.more_cases(self.shown.base) if self.shown else 0

    def refine(self) -> None:
        assert self.shown
        shown, wanted = self.shown, len(self.shown.base.outcomes) + self.more_cases
        shown.keep()

        def order() -> Order:
            return follow_ups.refinement(self.scanning, shown, max(wanted - len(shown.base.outcomes), 1))

        self._start(order())
        self._follow_up = order

    def replay(self) -> None:
        """Judge the shown run's cases again, and compare the two runs."""
        assert self.shown
        self._leave()
        order = partial(follow_ups.replay, self.scanning, self.shown)
        self._start(order())
        self._replayed, self._follow_up = self.shown.whole, order

    @property
    def can_scan_again(self) -> bool:
        """Whether the shown run is of the assembled grid and of the user's converter, which they may have edited."""
        return bool(self.shown and self.shown.base.converter_functions and self._resumed_source())

    def scan_again(self) -> None:
        self.scan(self.sources["assemble"])

    def compare_with_earlier(self) -> None:
        assert self.open_run
        self.open_run.comparing.choose_earlier()
        self.fields["tab"] = "compare"

    def _resumed_source(self) -> Source | None:
        """The one whose controls still describe the shown run."""
        assert self.shown
        for source in self.sources.values():
            with suppress(TrtlabError, OSError):
                plan, scope = self.scanning.proposal(source).plan, self.shown.base.scans[-1].scope
                if plan.title == scope.title and plan.is_same(scope):
                    return source
        return None

    @property
    def can_resume(self) -> bool:
        job = self.scanning.job
        is_cut_short = job and job.work and job.ended.is_set() and job.cancelled.is_set() and self.shows_the_job
        return bool(is_cut_short and (self._follow_up or self._resumed_source()))

    def resume(self) -> None:
        """It scans as the controls and the notebook's code are now, and keeps the results that still hold."""
        assert self.shown
        table, follow_up = self.shown.base, self._follow_up
        source = None if follow_up else self._resumed_source()
        if source and source.fields["file"].strip():
            return self.scan(source)
        order = self._order(source, source.proposal().plan) if source else follow_up and follow_up()
        assert order
        self.scanning.start(replace(order, file=lambda _: table.store, issues=table.issues))
        self._unfinished = self.scanning.job
        return None

    def _start(self, order: Order, make_job: Callable[[Order], Job] = Job) -> None:
        self.scanning.start(order, make_job)
        self._awaited = self._unfinished = self.scanning.job
        self._replayed = self._follow_up = None

    def adopt(self) -> bool:
        """Follow the scan that is under way in this kernel, as after the lab's cell has been run again."""
        if job := job_under_way():
            self._awaited, self._unfinished = None if self.open_run else job, job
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
        self.show(job.run)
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
                if self.open_run and self._replayed and self.shows_the_job:
                    self.open_run.comparing.other, self.fields["tab"] = self._replayed, "compare"
            with suppress(TrtlabError):
                self._follow(job)
            self._on_news(self)

    def _follow(self, job: Job | None) -> None:
        has_ended = job is not None and job is self._unfinished and job.ended.is_set()
        if self.shown:
            self.shown.refresh()
            if has_ended and self.shows_the_job:
                self.shown.reconsider(lambda identity: self.draft(identity).is_begun)
        if has_ended:
            self._unfinished = None
