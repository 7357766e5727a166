"""A run, its causes, its notes and a map's cells as DataFrames."""

import itertools
import json
from typing import TYPE_CHECKING, Any

from trtlab.analysis.causes import causes_of
from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.mutants import Mutant
from trtlab.analysis.review import Review
from trtlab.core.outcome import COLUMNS, Outcome
from trtlab.present.audit_text import NODE_COLUMNS, node_rows
from trtlab.store.history import summaries
from trtlab.store.table import Table, value_of

if TYPE_CHECKING:
    import pandas

    from trtlab.present.maps.mapping import Mapper

_NUMERIC = (
    *("error", "max_abs_error", "max_rel_error", "build_time", "engine_size", "compile_time"),
    *("latency", "latency_p95", "latency_spread", "tflops", "gb_per_s", "ort_cpu_time", "kernel_count"),
)
# Where a parameter has the name of another column, it gets an underscore. These take one themselves.
_YIELDING = ("cause", "pattern", "screened")


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value)
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _series(values: list[Any], index: Any = None) -> "pandas.Series":
    import pandas  # slow to import, and the command line seldom needs it

    # Left to pandas, None would become NaN and the integers beside it floats.
    return pandas.Series(list(map(_hashable, values)), index, dtype=object if None in values else None)


def frame_of(table: Table) -> "pandas.DataFrame":
    """The op, the axes, the results, then the other parameters."""
    import pandas

    outcomes, by_case = table.outcomes, causes_of(table).by_case
    index = pandas.Index([outcome.id for outcome in outcomes], name="case")
    others = dict.fromkeys([*(name for outcome in outcomes for name in outcome.config), "device"])

    def parameter(name: str) -> tuple[str, "pandas.Series"]:
        column = f"{name}_" if name in COLUMNS and name not in _YIELDING else name
        return column, _series([value_of(outcome, name) for outcome in outcomes], index)

    columns = dict(map(parameter, ["op", *table.axes]))
    results = {name: list(map(read, outcomes)) for name, read in COLUMNS.items()}
    results["cause"] = [by_case[outcome.id].letter if outcome.id in by_case else None for outcome in outcomes]
    for name, values in results.items():
        column = f"{name}_" if name in _YIELDING and name in others else name
        columns[column] = pandas.Series(values, index, float if name in _NUMERIC else None)
    columns.update(parameter(name) for name in others if name not in table.axes)
    return pandas.DataFrame(columns)


def causes_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    names = [
        "cause",
        "title",
        "rule",
        "op",
        "status",
        "pattern",
        "count",
        "example",
        "passing_covered",
        "doubt",
        "known",
    ]
    rows = [
        (
            *(cause.letter, cause.title, str(cause.rule), cause.op, cause.status, cause.example.pattern),
            *(len(cause.cases), cause.example.id, cause.passing_covered, cause.doubt, cause.known),
        )
        for cause in causes_of(table)
    ]
    return pandas.DataFrame(rows, pandas.Index([row[0] for row in rows]), names)


def nodes_frame(model: Outcome) -> "pandas.DataFrame":
    import pandas

    rows = node_rows(model)
    numeric = ("error", "headroom", "clipped", "cost")
    return pandas.DataFrame(
        {
            name: pandas.Series([row[name] for row in rows], dtype=float if name in numeric else object)
            for name in NODE_COLUMNS
        }
    )


def coverage_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    rows = [
        (
            file.source.file,
            line,
            len(cases),
            sum(case.is_fault for case in cases),
            [to for start, to in file.untaken if start == line],
            code[line - 1].strip(),
        )
        for file in coverage_of(table).files
        for code in [file.source.text.split("\n")]
        for line, cases in file.cases.items()
    ]
    frame = pandas.DataFrame(rows, columns=["file", "line", "cases", "failing", "untaken", "code"])
    return frame.assign(untaken=frame.untaken.map(tuple))


def mutants_frame(hunted: list[tuple[Mutant, Outcome | None]]) -> "pandas.DataFrame":
    import pandas

    rows = [
        (mutant.source.file, mutant.line, mutant.change, case is not None, len(mutant.cases)) for mutant, case in hunted
    ]
    frame = pandas.DataFrame(rows, columns=["file", "line", "change", "caught", "cases"])
    return frame.assign(caught_by=pandas.array([case and case.id for _, case in hunted], "Int64"))


def notes_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    placed_notes = Review(table).notes
    index = pandas.Index([placed.note.id for placed in placed_notes], name="note")
    columns = {
        "case": _series([placed.case and placed.case.id for placed in placed_notes], index),
        "cause": _series([placed.cause and placed.cause.letter for placed in placed_notes], index),
    }
    for name in ("author", "text", "mark", "editor"):
        columns[name] = _series([getattr(placed.note, name) for placed in placed_notes], index)
    columns["time"] = pandas.to_datetime(
        _series([placed.note.written for placed in placed_notes], index), format="ISO8601"
    )
    columns["former"] = _series([placed.former or None for placed in placed_notes], index)
    return pandas.DataFrame(columns)


def cells_frame(mapper: "Mapper") -> "pandas.DataFrame":
    import pandas

    heatmap, (x, y, facet) = mapper.heatmap(), mapper.sides
    cells = {} if heatmap.missing else heatmap.cells
    labels = [list(itertools.chain.from_iterable(place)) for place in cells]
    columns = {}
    for position, axis in enumerate((*facet, *y, *x)):
        values = dict(zip(axis.labels, axis.values, strict=True))
        columns[axis.name] = _series([values[cell_labels[position]] for cell_labels in labels])
    columns["cases"] = pandas.Series([[outcome.id for outcome in cell.cases] for cell in cells.values()], dtype=object)
    if heatmap.scale:
        columns["value"] = pandas.Series([cell.value for cell in cells.values()], dtype=float)
    return pandas.DataFrame(columns)


def history_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    rows = [
        {
            "started": pandas.Timestamp(summary.scan.started).floor("s"),
            "kind": "audit" if summary.scan.scope.is_audit else "scan",
            "title": summary.scan.scope.title,
            "tensorrt": summary.tensorrt,
            "depth": summary.scan.options.depth,
            "finished": summary.scan.finished,
            "cases": summary.cases,
            "failures": summary.failures,
        }
        for summary in summaries(table.store, table.scans)
    ]
    return pandas.DataFrame(rows, pandas.Index([scan.id for scan in table.scans], name="scan"))
