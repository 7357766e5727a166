"""A run as a DataFrame."""

import json
from typing import TYPE_CHECKING, Any

from trtlab.core.outcome import COLUMNS
from trtlab.runs.table import Table, value_of

if TYPE_CHECKING:
    import pandas

_NUMERIC = (
    *("error", "max_abs_error", "max_rel_error", "build_time", "engine_size", "compile_time"),
    *("latency", "latency_p95", "latency_spread", "ort_cpu_time", "kernel_count"),
)


def hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value)
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def frame_of(table: Table) -> "pandas.DataFrame":
    """The op, the axes, the results, then the other parameters."""
    import pandas  # slow to import, and the command line seldom needs it

    outcomes = table.outcomes
    index = pandas.Index([outcome.id for outcome in outcomes], name="case")

    def parameter(name: str) -> tuple[str, "pandas.Series"]:
        values = [hashable(value_of(outcome, name)) for outcome in outcomes]
        # Left to pandas, None would become NaN and the integers beside it floats.
        series = pandas.Series(values, index, dtype=object if None in values else None)
        return f"{name}_" if name in COLUMNS else name, series

    columns = dict(map(parameter, ["op", *table.axes]))
    for name, read in COLUMNS.items():
        columns[name] = pandas.Series(list(map(read, outcomes)), index, float if name in _NUMERIC else None)
    others = dict.fromkeys([*(name for outcome in outcomes for name in outcome.config), "device"])
    columns.update(parameter(name) for name in others if name not in table.axes)
    return pandas.DataFrame(columns)
