"""Run and Result: what the calls return. Their methods only pass on to the layers below."""

import getpass
import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab.analysis.causes import group_by_cause
from trtlab.errors import UsageError, unknown
from trtlab.export.csv_table import csv_text
from trtlab.export.files import write_file, write_files
from trtlab.export.pytest_files import render_tests
from trtlab.export.repro import Repro, repro_of
from trtlab.scanning.options import check_count
from trtlab.scanning.result import Outcome
from trtlab.scanning.store import TRIAGE_MARKS
from trtlab.scanning.table import Table, read_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]


class Result(Outcome):
    """One judged case: `status`, `message`, `depth`, `outputs`, `expected`, and the columns of a run's frame."""

    def __init__(self, repro: Repro) -> None:
        super().__init__(**{each.name: getattr(repro.outcome, each.name) for each in fields(Outcome)})
        self._repro = repro

    @property
    def layers(self) -> list[dict[str, Any]]:
        """The TensorRT layers that the op became. A run keeps them for cases that did not pass."""
        return self.evidence.get("layers", [])

    @property
    def traceback(self) -> str:
        """Of the exception that a converter function raised, if it did."""
        return self.evidence.get("traceback", "")

    def export_pytest(self, folder: PathLike, *, xfail: bool = False, overwrite: bool = False) -> list[Path]:
        """Write this case as a test, whether it failed or passed."""
        return write_files(render_tests([self._repro], Path(folder), xfail), Path(folder), overwrite)


class Run:
    """The results of a scan. Made by `scan` and `load`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table.outcomes)

    def __repr__(self) -> str:
        return f"<Run of {self._table.title} ({self._table.provenance}), {self._table.summary}>"

    @property
    def path(self) -> Path | None:
        """The run file; None for a scan that was given no path."""
        return None if self._table.store.is_temporary else self._table.store.path

    @cached_property
    def frame(self) -> "pandas.DataFrame":
        """A row for each case, indexed by case id: its axes, status, errors and times, then its other parameters."""
        return self._table.frame()

    def result(self, case: int) -> Result:
        """One case, by its id in `frame`."""
        (outcome,) = self._table.select([case])
        result = Result(repro_of(self._table, outcome))
        result.evidence = self._table.store.evidence(outcome.id)
        return result

    def where(self, **values: Any) -> "Run":
        """The cases with the given value, or one of the given values, on each axis."""
        return Run(self._table.where(values))

    def rejudge(self, multiplier: float) -> "Run":
        """The run with every tolerance multiplied. Nothing is rebuilt, and the file stays as it is."""
        return Run(self._table.judged(multiplier))

    def heatmap(
        self,
        metric: str = "status",
        x: str | None = None,
        y: str | None = None,
        facet: str | None = None,
        *,
        ratio: Sequence[Any] | None = None,
    ) -> "Figure":
        """A matplotlib figure. Axes that are left out are those that best set the failures apart.

        `ratio=("precision", "fp16", "fp32")` shows the metric at one value of an axis over that at another.
        """
        from trtlab.plots import cells, figure  # matplotlib is slow to import

        x, y = cells.default_axes(self._table, x, y, [facet, ratio[0] if ratio else None])
        return figure.draw(cells.make_heatmap(self._table, metric, x, y, facet, ratio))

    def export_pytest(
        self,
        folder: PathLike,
        *,
        cases: Iterable[int] | None = None,
        per_cause: int | None = None,
        xfail: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the failures, or the cases with the given ids, as a pytest file for each cause."""
        outcomes = self._table.failures if cases is None else self._table.select(cases)
        if per_cause is not None:
            check_count("per_cause", per_cause)
            outcomes = [each for cause in group_by_cause(outcomes) for each in cause.cases[:per_cause]]
        repros = [repro_of(self._table, each) for each in outcomes]
        return write_files(render_tests(repros, Path(folder), xfail), Path(folder), overwrite)

    def to_csv(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write `frame`, with triage marks and notes."""
        return write_file(Path(path), csv_text(self._table), overwrite)

    def note(self, case: int, text: str = "", *, mark: str | None = None, author: str | None = None) -> None:
        """Attach a note or a triage mark (bug, expected, fixed; "" clears it) to a case, in the run file."""
        (outcome,) = self._table.select([case])
        if mark and mark not in TRIAGE_MARKS:
            raise unknown("mark", mark, TRIAGE_MARKS)
        if mark is None and not text.strip():
            raise UsageError("a note needs text or a mark")
        self._table.store.add_note(outcome.id, author or getpass.getuser(), mark, text)

    def save(self, path: PathLike) -> "Run":
        """Copy the whole run file to a new one, and return the copy."""
        return Run(read_table(self._table.store.copy_to(path)))
