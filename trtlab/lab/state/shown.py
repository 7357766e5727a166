"""The run that is on screen. All that is about it hangs from here, so opening another leaves nothing behind."""

import json
from collections.abc import Callable
from contextlib import suppress

from markupsafe import Markup

from trtlab.api import Cause, ExplainedCause, FileCoverage, KnownIssue, Result, Review, Run, Table, causes_of, explain
from trtlab.core.errors import StoreError, TrtlabError, UsageError
from trtlab.core.outcome import Outcome
from trtlab.lab.state import keeping
from trtlab.lab.state.lens import Lens
from trtlab.lab.state.open_case import OpenCase
from trtlab.lab.state.part import Memo, Part
from trtlab.present.maps.heatmap import Heatmap, Place
from trtlab.present.maps.marks import worst_first
from trtlab.present.maps.metrics import why_none
from trtlab.present.pages.audit_page import AuditView
from trtlab.present.pages.source import SourceView


def place_from(text: str) -> Place:
    facet, row, column = map(tuple, json.loads(text))
    return facet, row, column


class Shown(Part):
    """The open case is the one selection. The outlined cell and the listed cases follow from it."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        table = run.table
        self.store, self.code = table.store, run.code
        self.lens = Lens(table.filters, table.tolerance)
        self.base = (
            table.whole
            if table.tolerance == 1
            else Table(table.store, until=table.until).refreshed().with_known(table.issues)
        )
        is_timed = self.base.depths == ["run"] and self.base.scans[-1].finished and not why_none(self.base, "latency")
        if is_timed and not self.base.failures:
            self.lens.fields["metric"] = "latency"
        self.trouble = ""  # with the file
        self._seen: object = None
        self._file_issues = [scan.issues for scan in table.scans[-1:]]
        self._cases: dict[bytes, OpenCase] = {}
        self._picked: bytes | None = None
        self._usual: bytes | None = None  # is open until the user picks one
        self.among = "cause"  # the open case is one of its "cell", "cause" or "status"
        self._node: str | None = None
        self._node_html, self._source = Memo(), Memo()
        self._review, self._explained, self._audit, self._node_case = Memo(), Memo(), Memo(), Memo()

    @property
    def is_behind(self) -> bool:
        """Whether the file has changed since it was last read."""
        with suppress(StoreError):
            return self.store.stamp() != self._seen
        return False

    def refresh(self) -> None:
        """Take in what has reached the file, from a scan or from someone else."""
        try:
            if (stamp := self.store.stamp()) != self._seen:
                self.base, self._seen = self._refreshed(), stamp
            self.trouble = ""
        except StoreError as error:
            self.trouble = str(error)

    def _refreshed(self) -> Table:
        fresh = self.base.refreshed()
        file_issues = [scan.issues for scan in fresh.scans[-1:]]
        if file_issues == self._file_issues:  # so those that were applied in memory stay
            fresh = fresh.with_known(self.base.issues)
        self._file_issues = file_issues
        same = (fresh.scans, fresh.issues, fresh.outcomes) == (self.base.scans, self.base.issues, self.base.outcomes)
        return self.base if same else fresh  # a note is no reason to find the causes again

    @property
    def table(self) -> Table:
        """The run as filtered and judged here."""
        return self.lens.apply(self.base)

    @property
    def run(self) -> Run:
        return Run(self.table, self.code)

    @property
    def whole(self) -> Run:
        """The run as its file has it."""
        return Run(self.base, self.code)

    @property
    def causes(self) -> list[Cause]:
        return causes_of(self.table)

    @property
    def heatmap(self) -> Heatmap:
        return self.lens.heatmap(self.table)

    @property
    def source(self) -> SourceView:
        table = self.lens.on_all_lines(self.base)
        return self._source.get(table, lambda: SourceView(table))

    @property
    def source_file(self) -> FileCoverage:
        """The one that was chosen, or else one with lines that only the open cause runs, or else the first."""
        own_lines = self.explained(self.cause).lines if self.cause else []
        wanted = [self.lens.fields["file"], *(place.rpartition(":")[0] for place in own_lines)]
        by_name = {file.source.name: file for file in self.source.files}
        return next((by_name[name] for name in wanted if name in by_name), self.source.files[0])

    @property
    def review(self) -> Review:
        """The notes of the whole run: a filter hides no note."""
        return self._review.get((self.table.whole, self._seen), lambda: Review(self.table.whole))

    def explained(self, cause: Cause) -> ExplainedCause:
        whole = self.table.whole
        return self._explained.get((whole, cause.letter), lambda: explain(whole, only=cause.letter)[0])

    @property
    def restrictions(self) -> list[str]:
        """What sets the run as shown apart from its file."""
        said = self.table.filters_in_words
        if self.lens.tolerance != 1:
            said.append(f"tolerance \N{MULTIPLICATION SIGN}{self.lens.tolerance:g}")
        return said

    def keep(self) -> None:
        """Call before anything is added to the run, or it is left."""
        if self.store.is_temporary:
            keeping.keep(self.store, self.base.title)
            if self.base.issues:
                self.store.set_issues(self.base.issues)

    def set_issues(self, issues: list[KnownIssue]) -> None:
        self.keep()
        self.store.set_issues(issues)
        self.base = self.base.with_known(issues)

    @property
    def case(self) -> OpenCase | None:
        table = self.table
        identity = next((wanted for wanted in (self._picked, self._usual) if wanted in table.by_identity), None)
        if identity is None and (first := self._first()):
            identity = self._usual = first.identity
        if identity is None:
            return None
        if identity not in self._cases:
            self._cases[identity] = OpenCase(identity, lambda: self.run)
        return self._cases[identity]

    @property
    def audit(self) -> AuditView | None:
        return self._audit.get(self.base, lambda: self.base.audited and AuditView(self.base.audited))

    @property
    def node(self) -> str | None:
        """The open node of an audit: at first, that of the first finding."""
        if self.audit is None:
            return None
        nodes = [self._node, *(finding.node for finding in self.audit.model.findings)]
        return next((node for node in nodes if node in self.audit.numbers), None)

    def open_node(self, node: str) -> None:
        self._node = node

    @property
    def node_result(self) -> Result | None:
        """The single-op case or the subgraph that stands for the open node, if it has one."""
        audit, node = self.whole.audit, self.node
        with suppress(UsageError):
            return self._node_case.get((node, self.base), lambda: audit.result(node)) if audit and node else None
        return None

    @property
    def node_html(self) -> Markup | None:
        result = self.node_result
        return self._node_html.get(result, result.html) if result else None

    def _first(self) -> Outcome | None:
        if open_causes := [cause for cause in self.causes if not cause.known]:
            return open_causes[0].example
        # Showing a pass takes a worker, and during a scan none is free.
        is_finished = all(scan.finished for scan in self.base.scans[-1:])
        cases = [outcome for outcome in self.table.outcomes if not outcome.known] or self.table.outcomes
        return next(iter(worst_first(cases)), None) if is_finished else None

    def reconsider(self, is_in_use: Callable[[bytes], bool]) -> None:
        """After a scan, the first cause's example opens, unless the user is at work on the open case."""
        if self._usual and not is_in_use(self._usual):
            self._usual = None

    @property
    def cause(self) -> Cause | None:
        """That of the open case."""
        return causes_of(self.table).by_case.get(self.case.outcome.id) if self.case else None

    @property
    def place(self) -> Place | None:
        with suppress(TrtlabError):
            return self.heatmap.places.get(self.case.outcome.id) if self.case else None
        return None

    @property
    def listing(self) -> tuple[str, list[Outcome]]:
        """The cases that the open one is among, and words for them."""
        if self.case is None:
            return "", []
        if self.among == "cell" and self.place:
            return "in this cell", worst_first(self.heatmap.cells[self.place].cases)
        if self.cause and self.among != "status":
            return f"in cause {self.cause.letter}", self.cause.cases
        status = self.case.outcome.shown_status
        return status, worst_first(outcome for outcome in self.table.outcomes if outcome.shown_status == status)

    def open(self, identity: bytes, among: str | None = None) -> None:
        """Filters that hide the case are lifted."""
        if identity not in self.table.by_identity:
            self.lens.filters = {}
        self._picked, self.among = identity, among or self.among

    def open_cell(self, place: str, case: int | None = None) -> None:
        """`case` stands for the cause whose share of the cell was clicked."""
        if cell := self.heatmap.cells.get(place_from(place)):
            clicked = [outcome for outcome in cell.cases if outcome.id == case]
            self.open((clicked or worst_first(cell.cases))[0].identity, "cell")

    def open_status(self, status: str) -> None:
        for outcome in worst_first(outcome for outcome in self.table.outcomes if outcome.shown_status == status)[:1]:
            self.open(outcome.identity, "status")

    def step(self, by: int) -> None:
        assert self.case
        identities = [outcome.identity for outcome in self.listing[1]]
        self.open(identities[(identities.index(self.case.identity) + by) % len(identities)])
