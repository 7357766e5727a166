"""Diff: what `Run.diff` returns."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trtlab.analysis.causes import causes_of
from trtlab.analysis.diff import RunComparison
from trtlab.core.files import PathLike
from trtlab.core.outcome import COLUMNS
from trtlab.present.frames import frame_of
from trtlab.present.maps.axes import AxisNames

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Diff:
    """The changes from one run to another."""

    def __init__(self, comparison: RunComparison) -> None:
        self.comparison, self._changes, self.table = comparison, comparison.changes, comparison.table

    @property
    def counts(self) -> dict[str, int]:
        """How many cases had each kind of change."""
        return dict(Counter(change.kind for change in self._changes))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())
        first = f"<Diff of {self.table.title} ({' '.join(self.table.provenance.splitlines())}): {counts}>"
        return "\n".join([first, self.comparison.heading, *self.comparison.caveats])

    @cached_property
    def frame(self) -> "pandas.DataFrame":
        """A row for each case, the worst changes first: its axes, its `change`, and its old and new results.

        `old_case` and `new_case` are its ids in the two runs.
        """
        import pandas

        frame = frame_of(self.table).assign(change=[change.kind for change in self._changes])
        frame = frame[list(dict.fromkeys(["op", *self.table.axes, "change", "message"]))].copy()
        sides = {side: [getattr(change, side) for change in self._changes] for side in ("old", "new")}
        for name in ("status", "error", "latency"):
            for side, outcomes in sides.items():
                frame[f"{side}_{name}"] = [outcome and COLUMNS[name](outcome) for outcome in outcomes]
        for side, outcomes in sides.items():
            by_case = causes_of(self.comparison.sides[side]).by_case
            causes = (outcome and by_case.get(outcome.id) for outcome in outcomes)
            frame[f"{side}_cause"] = [cause and cause.letter for cause in causes]
        for side, outcomes in sides.items():
            frame[f"{side}_case"] = pandas.array([outcome and outcome.id for outcome in outcomes], "Int64")
        return frame

    @cached_property
    def causes(self) -> "pandas.DataFrame":
        """A row for each cause of the older run and each new one of the newer, with what became of it."""
        import pandas

        rows = [
            (fate.run, fate.cause.letter, fate.cause.title, str(fate.cause.rule), len(fate.cause.cases), fate.words)
            for fate in self.comparison.fates
        ]
        return pandas.DataFrame(rows, columns=["run", "cause", "title", "rule", "count", "change"])

    def heatmap(self, x: AxisNames = None, y: AxisNames = None, facet: str | None = None) -> "Figure":
        from trtlab.present.maps.figure import draw  # matplotlib is slow to import
        from trtlab.present.maps.mapping import MapRequest, make_heatmap

        return draw(make_heatmap(self.table, MapRequest("status", x, y, facet)))

    def report(self, path: PathLike, *, with_data: bool = False) -> Path:
        """Write one HTML file that works offline. Only `with_data` does it hold your data, source and paths."""
        from trtlab.present.pages import report

        return report.write(path, report.diff_report(self.comparison, with_data))
