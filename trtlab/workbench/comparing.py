"""The shown run against another."""

from markupsafe import Markup

from trtlab import api
from trtlab.analysis.diff import CaseChange, Comparison
from trtlab.core.errors import UsageError
from trtlab.core.files import is_same_file
from trtlab.core.outcome import Outcome
from trtlab.run import Run
from trtlab.runs.table import Table
from trtlab.views import report
from trtlab.views.heatmap import Heatmap, Place
from trtlab.views.html import worst_first
from trtlab.workbench import keeping
from trtlab.workbench.lens import Lens
from trtlab.workbench.open_case import result_html
from trtlab.workbench.part import Memo, Part
from trtlab.workbench.shown import Shown, place_from
from trtlab.workers.user_code import UserCode


class Comparing(Part):
    """Both runs count whole, as they were scanned."""

    def __init__(self, shown: Shown) -> None:
        super().__init__(path="", side="new")
        self._shown = shown
        self.other: Run | None = None
        self.shown_is = "new"
        self.lens = Lens()
        self._rows: tuple[Comparison | None, list[int]] = (None, [])
        self._position = 0
        self._comparison, self._html, self._earlier = Memo(), Memo(), Memo()

    def choose(self, path: str | None = None) -> None:
        other = api.load(path or self.text("path", "the other run's file"))
        if is_same_file(other._table.store.path, self._shown.store.path):
            raise UsageError("that is the run that is shown; choose another")
        self.other = other
        other_start, shown_start = (
            [scan.started for scan in table.scans[:1]] for table in (other._table, self._shown.base)
        )
        self.shown_is = "old" if other_start > shown_start else "new"

    @property
    def earlier(self) -> Table | None:
        return self._earlier.get(self._shown.base, self._shown.base.before_its_last_scan)

    def choose_earlier(self) -> None:
        assert self.earlier
        self.other, self.shown_is = Run(self.earlier, UserCode()), "new"

    def clear(self) -> None:
        self.other = None

    def swap(self) -> None:
        self.shown_is = "old" if self.shown_is == "new" else "new"

    @property
    def runs(self) -> dict[str, Run]:
        assert self.other is not None
        shown = self._shown.whole
        return {side: shown if side == self.shown_is else self.other for side in ("old", "new")}

    @property
    def comparison(self) -> Comparison:
        tables = [run._table for run in self.runs.values()]
        return self._comparison.get(tables, lambda: Comparison(*tables))

    @property
    def heatmap(self) -> Heatmap:
        return self.lens.heatmap(self.comparison.table)

    @property
    def listed(self) -> list[int]:
        """Rows of the table of changes, which mean nothing in another comparison."""
        comparison, rows = self._rows
        return rows if comparison is self.comparison else list(range(1, len(self.comparison.changes) + 1))

    @property
    def position(self) -> int:
        return self._position % len(self.listed) if self._rows[0] is self.comparison else 0

    @property
    def change(self) -> CaseChange | None:
        return self.comparison.changes[self.listed[self.position] - 1] if self.listed else None

    @property
    def place(self) -> Place | None:
        return self.heatmap.places.get(self.listed[self.position]) if self.listed else None

    def _list(self, rows: list[int], position: int = 0) -> None:
        self._rows, self._position = (self.comparison, rows), position

    def open_cell(self, place: str) -> None:
        if cell := self.heatmap.cells.get(place_from(place)):
            self._list([outcome.id for outcome in worst_first(cell.cases)])

    def open_kind(self, kind: str) -> None:
        self._list([outcome.id for outcome in self.comparison.table.outcomes if outcome.change == kind])

    def open_fate(self, number: int) -> None:
        self._list(self.comparison.rows_of(self.comparison.fates[number]))

    def step(self, by: int) -> None:
        self._list(self.listed, self.position + by)

    @property
    def side(self) -> str:
        """The one that is asked for, if the case is in that run."""
        assert self.change
        return self.fields["side"] if getattr(self.change, self.fields["side"]) else "new" if self.change.new else "old"

    @property
    def outcome(self) -> Outcome:
        return getattr(self.change, self.side)

    @property
    def html(self) -> Markup:
        return self._html.get(self.outcome, lambda: result_html(self.runs[self.side].result(self.outcome.id)))

    def report(self) -> None:
        old, new = (
            keeping.default_file(table.title) if table.store.is_temporary else table.store.path
            for table in self.comparison.sides.values()
        )
        keeping.write_one(self, new.with_name(f"{old.stem}-to-{new.stem}.html"), report.diff_report(self.comparison))
