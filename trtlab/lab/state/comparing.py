"""The shown run against another."""

from pathlib import Path

from markupsafe import Markup

from trtlab import api
from trtlab.api import CaseChange, Run, RunComparison, Table
from trtlab.core.errors import UsageError
from trtlab.core.files import is_same_file
from trtlab.core.outcome import Outcome
from trtlab.core.values import counted
from trtlab.lab.state import keeping
from trtlab.lab.state.lens import Lens
from trtlab.lab.state.part import Memo, Part
from trtlab.lab.state.shown import Shown, place_from
from trtlab.present.maps.heatmap import Heatmap, Place
from trtlab.present.maps.marks import worst_first
from trtlab.present.pages import report


def _judged_at(table: Table) -> str:
    """When the scan began that gave its latest result. Copies of a file share their first scans."""
    return table.scan_of(table.latest).started if table.outcomes else ""


class Comparing(Part):
    """Both runs count whole, as they were scanned."""

    def __init__(self, shown: Shown) -> None:
        super().__init__(path="", side="new", old_scan="", new_scan="")
        self._shown = shown
        self.other: Run | None = None
        self.shown_is = "new"
        self._in_place_of_shown: Run | None = None  # where two earlier points of its history are compared
        self.lens = Lens()
        self._rows: tuple[RunComparison | None, list[int]] = (None, [])
        self._position = 0
        self._comparison, self._html, self._history, self._changed = Memo(), Memo(), Memo(), Memo()

    def choose(self, path: str | None = None) -> None:
        other = api.load(path or self.text("path", "the other run's file"))
        if is_same_file(other.table.store.path, self._shown.store.path):
            raise UsageError("that is the run that is shown; choose another")
        self.other, self._in_place_of_shown = other, None
        self.shown_is = "old" if _judged_at(other.table) > _judged_at(self._shown.base) else "new"

    @property
    def history(self) -> list[tuple[str, str]]:
        """The number of each scan in the file, and words for it."""

        def listed() -> list[tuple[str, str]]:
            rows = self._shown.whole.history.itertuples()
            return [
                (
                    str(row.Index),
                    f"{row.Index}. {row.kind} of {row.title}, {row.started:%Y-%m-%d %H:%M} UTC, "
                    f"{counted(row.failures, 'failure')}",
                )
                for row in rows
            ]

        return self._history.get(self._shown.base, listed) if len(self._shown.base.scans) > 1 else []

    @property
    def points(self) -> dict[str, str]:
        """The two scans that are chosen; at first, the last two."""
        usual = dict(zip(("old", "new"), (number for number, _ in self.history[-2:]), strict=True))
        return {side: self.fields[f"{side}_scan"] or usual[side] for side in usual}

    @property
    def has_replaced(self) -> bool:
        return any(self._shown.store.has_replaced(scan.id) for scan in self._shown.base.scans[-1:])

    @property
    def has_changed(self) -> bool:
        """Whether the last scan has replaced results, and left other counts than there were before it."""
        store, scans = self._shown.store, self._shown.base.scans
        return self._changed.get(
            self._shown.base, lambda: self.has_replaced and store.tally(scans[-2].id) != store.tally()
        )

    def choose_points(self) -> None:
        self._compare_scans(*map(int, self.points.values()))

    def choose_earlier(self) -> None:
        self._compare_scans(*(scan.id for scan in self._shown.base.scans[-2:]))

    def _compare_scans(self, old: int, new: int) -> None:
        if old == new:
            raise UsageError("choose two different scans")
        whole = self._shown.whole
        self.other, self.shown_is = whole.as_of(old), "new"
        self._in_place_of_shown = None if new == whole.table.scans[-1].id else whole.as_of(new)

    def clear(self) -> None:
        self.other = self._in_place_of_shown = None

    def swap(self) -> None:
        self.shown_is = "old" if self.shown_is == "new" else "new"

    @property
    def runs(self) -> dict[str, Run]:
        assert self.other is not None
        shown = self._shown.whole if self._in_place_of_shown is None else self._in_place_of_shown
        return {side: shown if side == self.shown_is else self.other for side in ("old", "new")}

    @property
    def comparison(self) -> RunComparison:
        old, new = self.runs.values()
        return self._comparison.get([old.table, new.table], lambda: old.diff(new).comparison)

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
    def is_in_the_shown_run(self) -> bool:
        """Whether the open case is."""
        return self.side == self.shown_is and self._in_place_of_shown is None

    @property
    def outcome(self) -> Outcome:
        return getattr(self.change, self.side)

    @property
    def html(self) -> Markup:
        return self._html.get(self.outcome, lambda: self.runs[self.side].result(self.outcome.id).html())

    @property
    def usual_name(self) -> Path:
        """For its report, CSV and pictures, with no suffix."""
        old, new = (
            keeping.default_file(table.title) if table.store.is_temporary else table.store.path
            for table in self.comparison.sides.values()
        )
        return new.with_name(f"{old.stem}-to-{new.stem}")

    def report(self) -> None:
        name = self.usual_name
        keeping.write_one(self, name.with_name(f"{name.name}.html"), report.diff_report(self.comparison))
