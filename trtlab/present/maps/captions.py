"""The words around a heatmap."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from trtlab.analysis.causes import Cause, Causes
from trtlab.core.dtypes import Array
from trtlab.core.outcome import SCREENED, Outcome
from trtlab.present.maps.axes import Axis
from trtlab.present.maps.cells import FLAGS
from trtlab.present.maps.heatmap import Cell, LegendEntry, Place
from trtlab.present.maps.marks import MARKS, mark_of
from trtlab.present.maps.metrics import BUILD_METRICS, CLASS_METRICS, ERROR_METRICS, GPU_METRICS, Metric
from trtlab.present.numbers import number
from trtlab.store.table import Table

_TELLING_SHARE = 0.15


def legend(cells: dict[Place, Cell], causes: Causes, hidden: Collection[Cause]) -> list[LegendEntry]:
    entries = []
    for cause in causes:
        rule = f"{cause.rule}{cause.caution}"
        title = f"{cause.title} (known)" if cause.known else cause.title
        entries.append(LegendEntry(mark_of(cause), title, len(cause.cases), rule, cause in hidden))
    counts: Counter[str] = Counter()
    for segment in (segment for cell in cells.values() for segment in cell.segments):
        counts[segment.name] += segment.count
    return entries + [LegendEntry(mark, status, counts[status]) for status, mark in MARKS.items() if counts[status]]


def _shows_no_tf32(outcome: Outcome) -> bool:
    return outcome.depth != "run" and outcome.config.get("precision") == "tf32"


def remarks(table: Table, metric: Metric, cells: dict[Place, Cell], is_ratio: bool) -> list[str]:
    lines = ["A cell is split by the share of its cases; a blank one holds none."]
    if is_ratio:
        lines.append("A cell shows the median ratio of cases that are otherwise alike, over their range.")
    elif metric.name in ERROR_METRICS:
        lines.append("Failing and passing cases each show their worst error.")
    elif metric.name not in (*CLASS_METRICS, "ran_quantized"):
        lines.append("A cell shows their median, over their range.")
    if metric.name in ERROR_METRICS and table.depths != ["run"]:
        lines.append("Layers evaluated in NumPy: shows the rounding of tensors, not a kernel's accumulation.")
    if metric.name in ERROR_METRICS and any(map(_shows_no_tf32, table.outcomes)):
        lines.append("TF32 rounds only within a kernel, so below depth run a tf32 case has the error of fp32.")
    shown = "".join(
        segment.mark.symbol for cell in cells.values() for segment in cell.segments if segment.value is not None
    )
    lines += [words for flag, (_, _, words) in FLAGS.items() if flag in shown]
    if metric.name in BUILD_METRICS and any(outcome.is_screened for outcome in table.outcomes):
        lines.append(SCREENED)
    if metric.name in GPU_METRICS:
        lines += dict.fromkeys(environment.caveat for environment in table.environments if environment.caveat)
    if table.tolerance != 1:
        lines.append(f"Judged at {number(table.tolerance)} times the tolerance.")
    return lines + [f"Only {words}." for words in table.filters_in_words]


def what_drives(logs: Array, axes: Sequence[Axis]) -> str:
    """A sentence on the axes that explain most of the spread of the cases' figures, given as logarithms."""
    has = ~np.isnan(logs)
    values = logs[has]
    if values.size < 2 or not np.ptp(values):
        return ""
    shares = {axis: _explained(values, axis.codes[has]) for axis in axes}
    telling = [axis for axis in sorted(shares, key=lambda axis: -shares[axis])[:2] if shares[axis] >= _TELLING_SHARE]
    if not telling:
        return "No one axis explains much of the spread."
    first, codes = telling[0], telling[0].codes[has]
    medians = {first.labels[code]: float(np.exp(np.median(values[codes == code]))) for code in np.unique(codes)}
    low, high = min(medians, key=medians.__getitem__), max(medians, key=medians.__getitem__)
    sentence = (
        f"{first.name} explains {shares[first]:.0%} of the spread: "
        f"the median goes from {number(medians[low])} at {low} to {number(medians[high])} at {high}."
    )
    return sentence + "".join(f" {axis.name} explains {shares[axis]:.0%}." for axis in telling[1:])


def _explained(values: Array, codes: Array) -> float:
    """The share of the variance, less what any grouping of this size would explain by chance."""
    sizes = np.bincount(codes)
    groups = np.count_nonzero(sizes)
    within = ((values - np.bincount(codes, values)[codes] / sizes[codes]) ** 2).sum()
    if groups == values.size:
        return 1.0 if groups <= 8 else 0.0  # with a case for each value, a short axis is all there is to tell
    return float(1 - within / (values.size - groups) / values.var(ddof=1))
