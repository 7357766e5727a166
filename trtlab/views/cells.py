"""A run folded into heatmap cells."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtlab.analysis.influence import axes_by_influence
from trtlab.core.errors import UsageError
from trtlab.core.outcome import COLUMNS, Outcome
from trtlab.core.values import label
from trtlab.runs.table import Table, value_of
from trtlab.views.marks import MARKS, RANKS
from trtlab.views.metrics import (
    ERROR_METRICS,
    GPU_METRICS,
    Metric,
    Scale,
    get_metric,
    number,
    scale_for,
    why_none,
)

MAX_CELLS = 10_000
_MAX_COLUMNS = 8
Place = tuple[str, str, str]  # the labels of facet, row and column


@dataclass(frozen=True)
class Cell:
    cases: list[Outcome]
    mark: str  # the worst status, or why there is none
    value: float | None = None  # where there is one, it gives the colour
    figure: str = ""  # the value as shown, with its flags
    colour: str = ""

    @property
    def hatch(self) -> str:
        return MARKS[self.mark].hatch if self.value is None else ""

    @property
    def text(self) -> str:
        symbol = MARKS[self.mark].symbol
        if self.value is None:
            return symbol
        return f"{'' if self.mark == 'passed' else symbol + ' '}{self.figure or number(self.value)}"

    @property
    def count(self) -> str:
        failed = sum(each.failed for each in self.cases)
        return f"{failed}/{len(self.cases)}" if failed else str(len(self.cases) or "")


@dataclass(frozen=True)
class Heatmap:
    title: str
    provenance: str
    unit: str
    x: str | None
    y: str | None
    facet: str | None
    columns: list[str]
    rows: list[str]
    facets: list[str]
    cells: dict[Place, Cell]
    scale: Scale | None
    remarks: list[str]
    missing: str | None = None  # why there is nothing to draw

    @property
    def legend(self) -> list[str]:
        shown = {cell.mark for cell in self.cells.values() if cell.value is None or cell.mark != "passed"}
        return [mark for mark in MARKS if mark in shown]

    def describe(self, place: Place) -> str:
        """A cell in words."""
        cell = self.cells[place]
        names = zip((self.facet, self.y, self.x), place, strict=True)
        counts = Counter(each.shown_status for each in cell.cases)
        lines = [", ".join(f"{name} = {value}" for name, value in names if name)]
        lines.append(", ".join(f"{counts[each]} {each}" for each in MARKS if counts[each]) or "not sampled")
        if cell.value is not None:
            lines.append(f"worst {self.unit}: {cell.value:.4g}")
        worst = next((each for each in cell.cases if each.shown_status == cell.mark), None)
        return "\n".join(filter(None, [*lines, worst.message[:200] if worst else ""]))


def default_axes(
    table: Table, x: str | None, y: str | None, taken: Sequence[str | None] = ()
) -> tuple[str | None, str | None]:
    if x is None or y is None:
        free = (name for name in axes_by_influence(table) if name not in (x, y, *taken))
        both_free = x is None and y is None
        x, y = x or next(free, None), y or next(free, None)
        if both_free and x and len(table.axes[x]) > max(_MAX_COLUMNS, len(table.axes[y]) if y else 0):
            return y, x  # a long axis reads better down the side
    return x, y


def make_heatmap(
    table: Table,
    metric_name: str,
    x: str | None,
    y: str | None,
    facet: str | None = None,
    ratio: Sequence[Any] | None = None,
) -> Heatmap:
    """`ratio` is (axis, numerator, denominator). An axis that is None has one row or column."""
    metric, named = get_metric(metric_name), [name for name in (x, y, facet) if name]
    for name in named:
        table.check_axis(name)
    if len(set(named)) < len(named):
        raise UsageError("x, y and facet must be different axes")
    pair = _ratio_labels(table, metric, ratio, named) if ratio else None
    if metric.name in GPU_METRICS and len({each.gpu for each in table.environments}) > 1:
        facet = _separate_devices(facet, [*named, pair[0] if pair else ""])
    facets, rows, columns = ([label(each) for each in table.axes[n]] if n else [""] for n in (facet, y, x))
    if len(facets) * len(rows) * len(columns) > MAX_CELLS:
        raise UsageError(f"this heatmap would have more than {MAX_CELLS:,} cells; filter an axis or choose others")
    groups: dict[Place, list[Outcome]] = {place: [] for place in itertools.product(facets, rows, columns)}
    places = zip(*(table.labels(name) if name else itertools.repeat("") for name in (facet, y, x)), strict=False)
    for outcome, place in zip(table.outcomes, places, strict=False):
        groups.get(place, []).append(outcome)
    cells = {
        place: _ratio_cell(cases, metric, *pair) if pair else _cell(cases, metric) for place, cases in groups.items()
    }
    values = [cell.value for cell in cells.values() if cell.value is not None]
    scale = None if metric.name == "status" else scale_for(metric.name, values, bool(pair))
    for place, cell in cells.items():
        colour = scale.colour(cell.value) if scale and cell.value is not None else MARKS[cell.mark].colour
        cells[place] = replace(cell, colour=colour)
    unit = f"{metric.title.partition(' (')[0]}, {pair[1]} over {pair[2]}" if pair else metric.title
    remarks = _remarks(table, metric, cells, bool(pair))
    title = f"{table.title}: {'changes' if table.heading else unit}"
    missing = why_none(table, metric.name)
    return Heatmap(title, table.provenance, unit, x, y, facet, columns, rows, facets, cells, scale, remarks, missing)


def _separate_devices(facet: str | None, in_use: list[str]) -> str | None:
    if "device" in in_use:
        return facet
    if facet:
        raise UsageError("this run has times from several kinds of GPU; filter on device, or make it an axis")
    return "device"


def _ratio_labels(table: Table, metric: Metric, ratio: Sequence[Any], named: list[str]) -> tuple[str, str, str]:
    if isinstance(ratio, str) or len(ratio) != 3:
        raise UsageError('ratio must be (axis, numerator, denominator), such as ("precision", "fp16", "fp32")')
    if metric.name == "status":
        raise UsageError("a ratio needs a metric that is a number, not status")
    if ratio[0] in named:
        raise UsageError(f"{ratio[0]} is the ratio's axis, so it can't also be x, y or facet")
    return ratio[0], table.label_on(ratio[0], ratio[1]), table.label_on(ratio[0], ratio[2])


def _worst_status(cases: list[Outcome]) -> str:
    return min({each.shown_status for each in cases}, key=RANKS.__getitem__, default="unsampled")


def _figure(outcome: Outcome, metric: Metric) -> float | None:
    value = COLUMNS[metric.name](outcome)
    # A disputed case's error is against a reference that may be the one at fault.
    if value is None or not math.isfinite(value) or (outcome.status == "disputed" and metric.name in ERROR_METRICS):
        return None
    return value * metric.factor


def _cell(cases: list[Outcome], metric: Metric) -> Cell:
    if metric.name == "status":
        return Cell(cases, _worst_status(cases))
    figures = [(value, each) for each in cases if (value := _figure(each, metric)) is not None]
    if metric.name in ERROR_METRICS:
        worst_status = _worst_status(cases)
        if any(each.failed and each.status == worst_status and _figure(each, metric) is None for each in cases):
            return Cell(cases, worst_status)
    if not figures:
        return Cell(cases, _worst_status(cases))
    value, worst = (min if metric.name == "ran_quantized" else max)(figures, key=lambda each: each[0])
    flags = "~" * bool(worst.timing.noisy) + "†" * bool(worst.timing.launch_bound) if metric.name == "latency" else ""
    flags += "*" * bool(worst.build.reused and metric.name == "build_time")
    mark = _worst_status(cases)
    if metric.name == "error" and mark in ("unchecked", "known"):  # a pass's colour would hide it
        return Cell(cases, mark)
    words = ("yes" if value else "no") if metric.name == "ran_quantized" else ""
    return Cell(cases, mark, value, (words or number(value)) + flags)


def _ratio_cell(cases: list[Outcome], metric: Metric, axis: str, top: str, bottom: str) -> Cell:
    """The largest ratio between two cases that differ only on `axis`."""
    sides: dict[str, dict[str, Outcome]] = {top: {}, bottom: {}}
    for outcome in cases:
        rest = repr([outcome.op, *(value for name, value in outcome.config.items() if name != axis)])
        sides.get(label(value_of(outcome, axis)), {})[rest] = outcome
    compared = [outcome for side in sides.values() for outcome in side.values()]
    ratios = []
    for rest in sides[top].keys() & sides[bottom].keys():
        a, b = _figure(sides[top][rest], metric), _figure(sides[bottom][rest], metric)
        if a is not None and b is not None:
            ratios.append(1.0 if a == b else a / b if b else math.inf)
    mark = _worst_status(compared)
    return Cell(compared, "no pair" if mark == "passed" and not ratios else mark, max(ratios, default=None))


def _remarks(table: Table, metric: Metric, cells: dict[Place, Cell], is_ratio: bool) -> list[str]:
    worst = "the largest ratio of cases that are otherwise alike" if is_ratio else "its worst case"
    remarks = [f"A cell shows {worst}, and below that how many cases it holds (failed/all)."]
    if metric.name in ERROR_METRICS and table.depths != ["run"]:
        remarks.append("Layers evaluated in NumPy: shows the rounding of tensors, not a kernel's accumulation.")
    flags = "".join(cell.figure for cell in cells.values())
    remarks += [
        text
        for flag, text in (
            ("~", "~ noisy."),
            ("†", "† bound by launch cost."),
            ("*", "* reused from an identical network."),
        )
        if flag in flags
    ]
    if metric.name in GPU_METRICS:
        remarks += dict.fromkeys(each.caveat for each in table.environments if each.caveat)
    if table.tolerance != 1:
        remarks.append(f"Judged at {table.tolerance:g} times the tolerance.")
    remarks += [f"Only {name} = {' or '.join(values)}." for name, values in table.filters.items()]
    return remarks
